"""Small JPEGs of the frames or tiles that a model gets."""

import io
from collections.abc import Callable, Iterable

from PIL import Image

from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import Source

_LARGEST = (256, 256)


def thumbnails(decode: Callable[[Source], Iterable[Pixels]], source: Source) -> list[bytes]:
    """`decode` gives slices of (frames, height, width, 3)."""
    return [_thumbnail(frame) for frames in decode(source) for frame in frames]


def _thumbnail(frame: Pixels) -> bytes:
    picture, file = Image.fromarray(frame), io.BytesIO()
    picture.thumbnail(_LARGEST)
    picture.save(file, "JPEG")
    return file.getvalue()
