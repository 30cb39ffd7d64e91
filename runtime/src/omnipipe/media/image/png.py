"""What a PNG says and Pillow tells too late, or not at all."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

SIGNATURE = b"\x89PNG\r\n\x1a\n"
TAIL_BYTES = 2**17
"""Room for the longest EXIF block and the notes after it."""


def animated_size(file: BinaryIO) -> tuple[int, int]:
    """Pillow fills a canvas of this size before any limit can be checked. (0, 0) for a still."""
    size, animated = (0, 0), False
    for name, start in _header_chunks(file):
        if name == b"IHDR":
            size = struct.unpack(">II", start)
        animated |= name in (b"acTL", b"fcTL")
    return size if animated else (0, 0)


def colour_codes(file: BinaryIO) -> tuple[int, int] | None:
    """The primaries and the transfer curve, by which HDR screenshots are labelled."""
    codes = ((start[0], start[1]) for name, start in _header_chunks(file) if name == b"cICP")
    return next(codes, None)


def trailing_exif(file: BinaryIO) -> bytes | None:
    """An EXIF block after the pixels. Its checksum tells it from pixels that spell its name."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    tail = file.read()
    if (at := tail.rfind(b"eXIf")) < 4:
        return None
    end = at + 4 + int.from_bytes(tail[at - 4 : at])
    intact = zlib.crc32(tail[at:end]).to_bytes(4) == tail[end : end + 4]
    return tail[at + 4 : end] if intact else None


def _header_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """The name and first eight bytes of each chunk before the pixels; none in another format."""
    file.seek(0)
    if file.read(len(SIGNATURE)) != SIGNATURE:
        return
    position = len(SIGNATURE)
    while file.seek(position) and len(head := file.read(16)) == 16:
        length, name, start = struct.unpack(">I4s8s", head)
        if name in (b"IDAT", b"fdAT"):
            return
        yield name, start
        position += 12 + length
