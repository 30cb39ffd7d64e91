"""What to decode a source into. A target fixes the shape of the result before any decoding."""

from typing import Literal, NamedTuple

from msgspec import Struct

from omnipipe.media.time_range import Excerpt

Filter = Literal["bilinear", "bicubic", "lanczos"]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""
Colour = tuple[int, int, int]
AudioFeatures = Literal["whisper", "usm", "waveform"]
"""Whisper's log-mel, that of Google's Universal Speech Model, or `bins` samples to a frame."""

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)
BLACK: Colour = (0, 0, 0)


class Fit(Struct, frozen=True):
    """How the upright picture lies on a canvas: `crop` is stretched to fill it within `margins`."""

    crop: Box = WHOLE
    """As fractions of the picture's width and height."""
    margins: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The pixels of `colour` to the left, above, to the right and below."""
    colour: Colour = BLACK

    def inner(self, width: int, height: int) -> tuple[int, int]:
        """What the margins leave of a canvas."""
        left, top, right, bottom = self.margins
        return width - left - right, height - top - bottom


STRETCHED = Fit()


class View(NamedTuple):
    """One canvas, which is cut into tiles."""

    rows: int
    columns: int
    fit: Fit
    inner: tuple[int, int]
    """The size that the picture, or the part of it, is scaled to."""


class ImageTarget(Struct, frozen=True, tag=True):
    """Tiles of `width` by `height`, as uint8 RGB."""

    width: int
    height: int
    filter: Filter = "bicubic"
    grids: tuple[tuple[int, int], ...] = ((1, 1),)
    """For each (rows, columns), the picture is laid over that many tiles, read row by row."""
    fits: tuple[Fit, ...] = ()
    """One for each grid; with none, the picture is stretched over each."""

    @property
    def views(self) -> list[View]:
        fits = self.fits or (STRETCHED,) * len(self.grids)
        return [
            View(rows, columns, fit, fit.inner(columns * self.width, rows * self.height))
            for (rows, columns), fit in zip(self.grids, fits, strict=True)
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(rows * columns for rows, columns in self.grids), self.height, self.width, 3)


class VideoTarget(Struct, frozen=True, tag=True):
    """The frames on show at `times`, fitted to `width` by `height`, as uint8 RGB."""

    width: int
    height: int
    times: tuple[float, ...]
    """Seconds after the source's first frame, never decreasing."""
    filter: Filter = "bicubic"
    fit: Fit = STRETCHED
    excerpt: Excerpt | None = None

    @property
    def frame(self) -> ImageTarget:
        return ImageTarget(self.width, self.height, self.filter, fits=(self.fit,))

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
    """Exactly `samples` mono samples at `rate`, as float32 frames of `bins` values each."""

    rate: int
    samples: int
    bins: int
    n_fft: int = 400
    hop: int = 160
    with_video: bool = False
    """Sample 0 is the moment of the video's first frame, and silence fills where no sound is."""
    excerpt: Excerpt | None = None
    """If set, sample 0 is the start of its time range."""
    features: AudioFeatures = "whisper"

    @property
    def shape(self) -> tuple[int, ...]:
        if self.features == "usm":  # a frame counts only if the sound goes on past its window
            return ((self.samples - self.n_fft // 2 - 1) // self.hop + 1, self.bins)
        return (self.samples // self.hop, self.bins)


Target = ImageTarget | VideoTarget | FramesTarget | AudioTarget
