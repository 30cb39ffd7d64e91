"""The size of an animated PNG, for which Pillow fills a canvas before any limit can be checked."""

import struct
from typing import BinaryIO

PNG = b"\x89PNG\r\n\x1a\n"


def animated_png_size(file: BinaryIO) -> tuple[int, int]:
    """(0, 0) for any other file."""
    file.seek(0)
    if file.read(len(PNG)) != PNG:
        return 0, 0
    size, animated, position = (0, 0), False, len(PNG)
    while file.seek(position) and len(head := file.read(16)) == 16:
        length, name, width, height = struct.unpack(">I4sII", head)
        if name in (b"IDAT", b"fdAT"):
            break
        if name == b"IHDR":
            size = width, height
        animated |= name in (b"acTL", b"fcTL")
        position += 12 + length
    return size if animated else (0, 0)
