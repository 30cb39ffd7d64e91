"""What a source holds, as a person's player shows it: upright, with square pixels."""

from pathlib import Path

from msgspec import Struct

Source = bytes | Path
"""A file's content, in memory or spooled to disk. A path's name says nothing of the format."""


class ImageProbe(Struct, frozen=True):
    width: int
    height: int


class AudioProbe(Struct, frozen=True):
    seconds: float


class VideoProbe(Struct, frozen=True):
    width: int
    height: int
    seconds: float
    """From the start of the first frame shown to the end of the last."""
    frames: int
    has_audio: bool


class FramesProbe(Struct, frozen=True):
    """A video given as a list of images, sized by the first. It has no timing of its own."""

    width: int
    height: int
    frames: int


Probe = ImageProbe | AudioProbe | VideoProbe | FramesProbe
