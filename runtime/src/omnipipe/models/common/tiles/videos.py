"""Video for encoders that see each frame at one fixed size, as most see an image."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from omnipipe.media.probes import FramesProbe, VideoProbe
from omnipipe.media.targets import STRETCHED, Filter, Fit, FramesTarget, VideoTarget
from omnipipe.models.common.clip import Clip
from omnipipe.prompt.budget import VIDEO_SHARE, halvings
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import unsupported_option
from omnipipe.protocol.settings import MediaOptions


@dataclass(frozen=True)
class FrameSample:
    """`count` frames of a clip."""

    clip: Clip
    count: int
    side: int
    reach: float
    """The seconds that the most frames allowed would cover at the rate that was asked for."""

    @property
    def indices(self) -> list[int]:
        """Spread evenly, from the first frame to the last."""
        indices: list[int] = np.linspace(0, self.clip.frames - 1, self.count, dtype=int).tolist()
        return indices

    def target(self, resampling: Filter, fit: Fit = STRETCHED) -> VideoTarget | FramesTarget:
        target = self.clip.target(self.indices, self.side, self.side, resampling)
        if isinstance(target, FramesTarget):
            return replace(target, frame=replace(target.frame, fits=(fit,)))
        return replace(target, fit=fit)


@dataclass(frozen=True)
class FrameBudget:
    side: int
    num_embeddings: int
    """Of one frame."""
    context_length: int
    default_frames: int = 8
    most_frames: int = 64
    """The default once a request asks for a rate, a total of pixels or high detail."""
    fps: float = 1
    share: int = VIDEO_SHARE
    """By default the frames get at most the context divided by this."""

    def samples(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[FrameSample]:
        """The frames that the options and the default budget give, then as that is halved."""
        options = attachment.options
        fps = options.video_fps or self.fps
        clip = Clip.of(probe, fps)
        self._check(clip, options)
        given = options.video_max_frames
        if options.video_fps or options.video_total_pixels or attachment.detail == "high":
            given = given or self.most_frames
        if given and options.video_total_pixels:
            given = min(given, options.video_total_pixels // self.side**2)
        default = min(self.default_frames, self.context_length // self.share // self.num_embeddings)
        for most in [given] if given else halvings(default, 1):
            count = max(1, min(round(fps * clip.seconds), most, clip.frames))
            yield FrameSample(clip, count, self.side, most * fps)

    def _check(self, clip: Clip, options: MediaOptions) -> None:
        area = self.side**2
        fixed = f"this model sees every frame at {area} pixels"
        if (options.video_min_pixels or area) > area:
            raise unsupported_option("video_min_pixels", fixed)
        if (options.video_max_pixels or area) < area:
            raise unsupported_option("video_max_pixels", fixed)
        if (options.video_total_pixels or area) < area:
            raise unsupported_option("video_total_pixels", fixed)
        clip.check_seen_only(options)
