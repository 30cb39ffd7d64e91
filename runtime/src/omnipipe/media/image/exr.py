"""Whether an OpenEXR file is whole. FFmpeg shows the blocks that are missing as black."""

import os
from typing import BinaryIO

SIGNATURE = b"v/1\x01"
TILED, MULTIPART = 0x200, 0x1000
LONGEST_NAMES = 2 * 256


def is_cut_short(file: BinaryIO) -> bool:
    """False for any other format."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(4) != SIGNATURE:
        return False
    flags = _number(file, 4)
    while _skip_header(file) and flags & MULTIPART:
        pass
    # The table of the blocks' places ends where the first block begins.
    first, last = size, 0
    while file.tell() < first:
        if place := _number(file, 8):
            first, last = min(first, place), max(last, place)
    if last >= size:
        return True
    coordinates = 4 * (bool(flags & MULTIPART) + (4 if flags & TILED else 1))
    file.seek(last + coordinates)
    return last + coordinates + 4 + _number(file, 4) > size


def _skip_header(file: BinaryIO) -> bool:
    """False if it is empty, as the one after the last part's is."""
    start = position = file.tell()
    while (names := file.read(LONGEST_NAMES).split(b"\0", 2))[0] and len(names) == 3:
        file.seek(position + len(names[0]) + len(names[1]) + 2)
        position = file.seek(_number(file, 4), os.SEEK_CUR)
    file.seek(position + 1)
    return position > start


def _number(file: BinaryIO, length: int) -> int:
    return int.from_bytes(file.read(length), "little")
