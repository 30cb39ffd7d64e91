"""What to decode a source into. A target fixes the shape of the result before any decoding."""

from typing import Literal

from msgspec import Struct

Filter = Literal["bilinear", "bicubic", "lanczos"]


class ImageTarget(Struct, frozen=True, tag=True):
    """Tiles of `width` by `height`, as uint8 RGB."""

    width: int
    height: int
    filter: Filter = "bicubic"
    grids: tuple[tuple[int, int], ...] = ((1, 1),)
    """For each (rows, columns), the picture is stretched over that many tiles, read row by row."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(rows * columns for rows, columns in self.grids), self.height, self.width, 3)


class VideoTarget(Struct, frozen=True, tag=True):
    """The frames on show at `times`, stretched to `width` by `height`, as uint8 RGB."""

    width: int
    height: int
    times: tuple[float, ...]
    """Seconds after the first frame, never decreasing."""
    filter: Filter = "bicubic"

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.times), self.height, self.width, 3)


class FramesTarget(Struct, frozen=True, tag=True):
    """The images at `indices` of a video given as a list, each decoded as `frame`."""

    frame: ImageTarget
    indices: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.indices), *self.frame.shape[1:])


class AudioTarget(Struct, frozen=True, tag=True):
    """Exactly `samples` mono samples at `rate`, as Whisper-style float32 log-mel frames."""

    rate: int
    samples: int
    bins: int
    n_fft: int = 400
    hop: int = 160
    with_video: bool = False
    """Sample 0 is the moment of the video's first frame, and silence fills where no sound is."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.samples // self.hop, self.bins)


Target = ImageTarget | VideoTarget | FramesTarget | AudioTarget
