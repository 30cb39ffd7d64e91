"""A video as a sequence of frames to choose from, whether it is a file or a list of images."""

from collections.abc import Sequence
from dataclasses import dataclass

from omnipipe.media.probes import FramesProbe, VideoProbe
from omnipipe.media.targets import Filter, FramesTarget, ImageTarget, VideoTarget
from omnipipe.prompt.replacement import unsupported_option
from omnipipe.protocol.settings import MediaOptions

SLACK = 1e-6
"""Added before rounding down, so that a duration of 5.9999999 s counts as 6."""

_SHORTEST = 0.001


@dataclass(frozen=True)
class Clip:
    frames: int
    seconds: float
    listed: bool
    sound_seconds: float | None
    """To the end of the picture or of the sound, whichever is later; None if it is silent."""

    @classmethod
    def of(cls, probe: VideoProbe | FramesProbe, fps: float) -> "Clip":
        """A list's frames are taken to be `fps` a second."""
        if isinstance(probe, FramesProbe):
            return cls(probe.frames, probe.frames / fps, listed=True, sound_seconds=None)
        seconds = max(probe.seconds, _SHORTEST)
        sound = max(seconds, probe.audio_seconds) if probe.has_audio else None
        return cls(max(probe.frames, 1), seconds, listed=False, sound_seconds=sound)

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
            return FramesTarget(ImageTarget(width, height, resampling), tuple(indices))
        times = tuple(index * self.seconds / self.frames for index in indices)
        return VideoTarget(width, height, times, resampling)
