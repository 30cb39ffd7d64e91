"""How many of a video's frames an encoder of cells sees, and how large."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omnipipe.media.probes import FramesProbe, VideoProbe
from omnipipe.media.targets import FramesTarget, VideoTarget
from omnipipe.models.common.clip import SLACK, Clip
from omnipipe.models.common.patches.grid import Grid, Picture
from omnipipe.prompt.budget import halvings
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import unsupported_option
from omnipipe.protocol.settings import MediaOptions

_LOW_DETAIL_MERGED_PATCHES = 128
_LAST_RESORT_MERGED_PATCHES = 4


@dataclass(frozen=True)
class VideoSampling:
    """`frames` spread evenly over a clip, in groups of `group` that each become one picture."""

    clip: Clip
    frames: int
    group: int
    grid: Grid
    merged_patch_size: int

    @property
    def pictures(self) -> int:
        return -(-self.frames // self.group)

    @property
    def num_embeddings(self) -> int:
        return self.pictures * self.grid.merged_patches

    @property
    def seconds_a_picture(self) -> float:
        return self.group / (self.frames / self.clip.seconds)

    def indices(self) -> list[int]:
        """The last frame is repeated to fill its group."""
        spread: list[int] = (
            np.linspace(0, self.clip.frames - 1, self.frames).round().astype(int).tolist()
        )
        return spread + spread[-1:] * (-self.frames % self.group)

    def target(self) -> VideoTarget | FramesTarget:
        width, height = (
            self.grid.across * self.merged_patch_size,
            self.grid.down * self.merged_patch_size,
        )
        return self.clip.target(self.indices(), width, height, "bicubic")


@dataclass(frozen=True, kw_only=True)
class PatchVideos:
    """A family's defaults. Those given here are what Qwen3-Omni was trained on."""

    merged_patch_size: int
    group: int
    num_embeddings: int
    """The budget of one video."""
    fps: float = 2.0
    fewest_frames: int = 4
    most_frames: int = 768
    whole_groups: bool = True
    """Whether the count of frames is rounded down to whole groups."""
    fewest_merged_patches: int = 128
    """A smaller frame is enlarged to this, if the budget allows."""
    trained_merged_patches: int = 128
    """To fit the budget frames shrink to this, and then get fewer."""
    most_merged_patches: int = 768

    def clip(self, probe: VideoProbe | FramesProbe, options: MediaOptions) -> Clip:
        return Clip.of(probe, options.video_fps or self.fps)

    def samplings(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[VideoSampling]:
        """A given rate or count fixes the frames, and a given maximum their size.

        Whichever is not fixed gives way to the budget.
        """
        options, area, group = attachment.options, self.merged_patch_size**2, self.group
        bounds = options.video_min_pixels, options.video_max_pixels
        frame = Picture("video", probe.width, probe.height, self.merged_patch_size, *bounds)
        clip = self.clip(probe, options)
        wanted = self._frames(clip, options)
        count_is_given = options.video_max_frames or (options.video_fps and not clip.listed)
        fewest = wanted if count_is_given else min(wanted, self.fewest_frames)
        most_merged_patches = (
            _LOW_DETAIL_MERGED_PATCHES if attachment.detail == "low" else self.most_merged_patches
        )

        def within(num_embeddings: int) -> VideoSampling:
            def share(frames: int) -> float:
                return num_embeddings * area / -(-frames // group)

            most: float = frame.given_most or most_merged_patches * area
            if options.video_total_pixels or not frame.given_most:
                trained = min(self.trained_merged_patches * area, share(fewest))
                most = min(most, max(share(wanted), trained, _LAST_RESORT_MERGED_PATCHES * area))
            grid = frame.grid(self.fewest_merged_patches * area, most)
            frames = min(wanted, max(fewest, num_embeddings // grid.merged_patches * group))
            return VideoSampling(clip, frames, group, grid, self.merged_patch_size)

        if not (total := options.video_total_pixels):
            yield from map(within, halvings(self.num_embeddings, 1))
        elif (sampling := within(total // area)).num_embeddings * area <= total:
            yield sampling
        else:
            why = (
                f"with the other options, this video needs {sampling.num_embeddings * area} pixels"
            )
            raise unsupported_option("video_total_pixels", why)

    def _frames(self, clip: Clip, options: MediaOptions) -> int:
        most = options.video_max_frames or self.most_frames
        if clip.listed and clip.frames <= most:
            return clip.frames
        at_rate = int(clip.seconds * (options.video_fps or self.fps) + SLACK)
        frames = min(max(at_rate, self.fewest_frames), most, clip.frames)
        return (frames - frames % self.group or frames) if self.whole_groups else frames
