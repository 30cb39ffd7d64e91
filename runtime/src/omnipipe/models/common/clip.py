"""A video as a sequence of frames to choose from, whether it is a file or a list of images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from omnipipe.media.probes import FramesProbe, VideoProbe
from omnipipe.media.targets import Filter, FramesTarget, ImageTarget, VideoTarget
from omnipipe.media.time_range import Excerpt, TimeRange
from omnipipe.prompt.replacement import unsupported_option
from omnipipe.protocol.settings import MediaOptions

SLACK = 1e-6
"""Added before rounding down, so that a duration of 5.9999999 s counts as 6."""

_SHORTEST = 0.001
_STEADY = 0.001
"""A time this near to a whole number of frames is taken for that number."""


@dataclass(frozen=True)
class Clip:
    """The frames in a video's time range, or all of them. Indices count from its first."""

    frames: int
    seconds: float
    listed: bool
    sound_seconds: float | None
    """To the end of the picture or of the sound, whichever is later; None if it is silent."""
    excerpt: Excerpt | None = None

    @classmethod
    def of(cls, probe: VideoProbe | FramesProbe, fps: float) -> "Clip":
        """A list's frames are taken to be `fps` a second."""
        if isinstance(probe, FramesProbe):
            return cls._of_list(probe.frames, fps, probe.time_range)
        seconds = max(probe.seconds, _SHORTEST)
        sound = probe.audio_seconds if probe.excerpt else max(seconds, probe.audio_seconds)
        frames = max(probe.frames, 1)
        return cls(frames, seconds, False, sound if probe.has_audio else None, probe.excerpt)

    @classmethod
    def _of_list(cls, count: int, fps: float, time_range: TimeRange) -> "Clip":
        time_range.check_within(count / fps, "video")
        last = int(min(time_range.end * fps + SLACK, count - 1))
        first = min(math.ceil(time_range.start * fps - SLACK), last)
        excerpt = Excerpt(time_range, count / fps, first_frame=first / fps)
        return cls(last - first + 1, (last - first + 1) / fps, True, None, excerpt)

    @property
    def start(self) -> float:
        """When its first frame is shown in the whole video."""
        return self.excerpt.first_frame if self.excerpt else 0.0

    @property
    def whole_seconds(self) -> float:
        return self.excerpt.whole_seconds if self.excerpt else self.seconds

    @property
    def first_index(self) -> int:
        """Of its first frame in the whole video, if that has one rate throughout."""
        return round(self.start * self.fps)

    def time_of(self, index: int, fps: float | None = None) -> float:
        """The time in the whole video. At a steady rate it has the references' last bit."""
        fps = fps or self.fps
        first = self.start * fps
        return ((round(first) if abs(first - round(first)) < _STEADY else first) + index) / fps

    @property
    def fps(self) -> float:
        """The mean rate. Where the rate varies, an index stands for a time, not for one frame."""
        return self.frames / self.seconds

    def check_seen_only(self, options: MediaOptions) -> None:
        """For a model that neither hears nor positions frames by their time."""
        if options.use_audio_in_video and self.sound_seconds:
            raise unsupported_option("use_audio_in_video", "this model does not hear")
        if options.video_position_id_per_seconds:
            why = "this model's positions do not depend on time"
            raise unsupported_option("video_position_id_per_seconds", why)

    def target(
        self, indices: Sequence[int], width: int, height: int, resampling: Filter
    ) -> VideoTarget | FramesTarget:
        if self.listed:
            listed = tuple(self.first_index + index for index in indices)
            return FramesTarget(ImageTarget(width, height, resampling), listed)
        times = tuple(self.start + index * self.seconds / self.frames for index in indices)
        return VideoTarget(width, height, times, resampling, excerpt=self.excerpt)
