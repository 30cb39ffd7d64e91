"""What a source holds, as a person's player shows it: upright, with square pixels."""

from pathlib import Path

from msgspec import Struct

from omnipipe.media.time_range import ALL, Excerpt, TimeRange


class Piece(Struct, frozen=True):
    """The bytes from `start` to before `end` of a whole file, kept from `stored_at` in another."""

    start: int
    end: int
    stored_at: int


class PartialFile(Struct, frozen=True):
    """The pieces that have been fetched of a file of `size` bytes."""

    path: Path
    size: int
    pieces: tuple[Piece, ...]

    def piece_at(self, offset: int) -> Piece | None:
        return next((piece for piece in self.pieces if piece.start <= offset < piece.end), None)


Source = bytes | Path | PartialFile
"""A file's content, in memory or spooled to disk. A path's name says nothing of the format."""


class ImageProbe(Struct, frozen=True):
    width: int
    height: int
    decoder_bytes: int = 0
    """The most memory that reading the stored picture takes, whatever it is scaled to."""
    page: int | None = None
    """Which page of a PDF or a TIFF it is, from 0."""


class PdfProbe(Struct, frozen=True):
    """The pages of a PDF, or of a TIFF that is sent as a file."""

    pages: tuple[ImageProbe, ...]


class AudioProbe(Struct, frozen=True):
    seconds: float
    decoder_bytes: int = 0
    landmarks: bytes = b""
    """Places to seek to, which `audio.landmarks` writes and reads."""
    excerpt: Excerpt | None = None
    """If set, `seconds` is the length of this part."""


class VideoProbe(Struct, frozen=True):
    width: int
    height: int
    seconds: float
    """From the start of the first frame shown to the end of the last."""
    frames: int
    has_audio: bool
    audio_seconds: float = 0.0
    """From the start of the first frame to the end of the sound, which may outlast the picture."""
    decoder_bytes: int = 0
    excerpt: Excerpt | None = None
    """If set, the lengths and the count of frames are those of this part."""


class FramesProbe(Struct, frozen=True):
    """A video given as a list of images, sized by the first. It has no timing of its own."""

    width: int
    height: int
    frames: int
    time_range: TimeRange = ALL


Probe = ImageProbe | AudioProbe | VideoProbe | FramesProbe
