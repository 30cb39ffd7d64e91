"""How many of a video's frames a patch encoder sees, and how large."""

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

_LOW_DETAIL_TOKENS = 128
_LAST_RESORT_TOKENS = 4


@dataclass(frozen=True)
class VideoSampling:
    """`frames` spread evenly over a clip, in groups of `group` that each become one picture."""

    clip: Clip
    frames: int
    group: int
    grid: Grid
    side: int
    """Of a merged patch, in pixels."""

    @property
    def pictures(self) -> int:
        return -(-self.frames // self.group)

    @property
    def num_embeddings(self) -> int:
        return self.pictures * self.grid.area

    @property
    def seconds_a_picture(self) -> float:
        return self.group / (self.frames / self.clip.seconds)

    def indices(self) -> list[int]:
        """The last frame is repeated to fill its group."""
        first = self.clip.first_index  # halves round to the even index in the whole video
        evenly = np.linspace(first, first + self.clip.frames - 1, self.frames)
        spread = [round(at) - first for at in evenly]
        return spread + spread[-1:] * (-self.frames % self.group)

    def target(self) -> VideoTarget | FramesTarget:
        width, height = (self.grid.across * self.side, self.grid.down * self.side)
        return self.clip.target(self.indices(), width, height, "bicubic")


@dataclass(frozen=True, kw_only=True)
class PatchVideos:
    """A family's defaults. Those given here are what Qwen3-Omni was trained on."""

    side: int
    """Of a merged patch, in pixels."""
    group: int
    budget: int
    """The most embeddings for one video."""
    fps: float = 2.0
    fewest_frames: int = 4
    most_frames: int = 768
    whole_groups: bool = True
    """Whether the count of frames is rounded down to whole groups."""
    fewest_tokens: int = 128
    """A smaller frame is enlarged to this many merged patches, if the budget allows."""
    trained_tokens: int = 128
    """To fit the budget frames shrink to this, and then get fewer."""
    most_tokens: int = 768

    def clip(self, probe: VideoProbe | FramesProbe, options: MediaOptions) -> Clip:
        return Clip.of(probe, options.video_fps or self.fps)

    def samplings(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[VideoSampling]:
        """A requested rate or count fixes the number of frames, and a requested maximum their size.

        Whatever the request leaves open is reduced to fit the budget.
        """
        options, area, group = attachment.options, self.side**2, self.group
        bounds = options.video_min_pixels, options.video_max_pixels
        frame = Picture("video", probe.width, probe.height, self.side, *bounds)
        clip = self.clip(probe, options)
        wanted = self._frames(clip, options)
        count_is_given = options.video_max_frames or (options.video_fps and not clip.listed)
        fewest = wanted if count_is_given else min(wanted, self.fewest_frames)
        most_tokens = _LOW_DETAIL_TOKENS if attachment.detail == "low" else self.most_tokens

        def within(budget: int) -> VideoSampling:
            def share(frames: int) -> float:
                return budget * area / -(-frames // group)

            most: float = frame.given_most or most_tokens * area
            if options.video_total_pixels or not frame.given_most:
                trained = min(self.trained_tokens * area, share(fewest))
                most = min(most, max(share(wanted), trained, _LAST_RESORT_TOKENS * area))
            grid = frame.grid(self.fewest_tokens * area, most)
            frames = min(wanted, max(fewest, budget // grid.area * group))
            return VideoSampling(clip, frames, group, grid, self.side)

        if not (total := options.video_total_pixels):
            yield from map(within, halvings(self.budget, 1))
        elif (sampling := within(total // area)).num_embeddings * area <= total:
            yield sampling
        else:
            needed = sampling.num_embeddings * area
            why = f"with the other options, this video needs {needed} pixels"
            raise unsupported_option("video_total_pixels", why)

    def _frames(self, clip: Clip, options: MediaOptions) -> int:
        most = options.video_max_frames or self.most_frames
        if clip.listed and clip.frames <= most:
            return clip.frames
        at_rate = int(clip.seconds * (options.video_fps or self.fps) + SLACK)
        frames = min(max(at_rate, self.fewest_frames), most, clip.frames)
        return (frames - frames % self.group or frames) if self.whole_groups else frames
