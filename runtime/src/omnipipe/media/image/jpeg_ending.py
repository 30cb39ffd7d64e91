"""JPEGs without their end marker: those that have every pixel are read, and no others."""

import io
import re
import zlib

from PIL.JpegImagePlugin import JpegImageFile

from omnipipe.media.probes import Source
from omnipipe.media.refusals import invalid
from omnipipe.media.sources import content_of, open_source, size_of

_END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_COEFFICIENTS = 64
_NOISE = bytes(97 * n % 251 for n in range(1, 65))
_FILLER = _NOISE + b"".join(bytes((0xFF, 0xD0 + n)) + _NOISE for n in range(8))
"""Bytes that read as pixels, with every restart marker that a decoder may be waiting for."""
_PREALLOCATED = bytes(1024)
"""A download that broke off may leave the rest of its file as zeros."""
_BAND_ROWS = 64


def mended(source: Source, components: int) -> bytes | None:
    """The file with its missing end marker put back. None if it has one."""
    with open_source(source) as file:
        file.seek(size_of(source) - len(_END))
        if file.read() == _END:
            return None
    content = content_of(source)
    if (finished := _finished_coefficients(content)) is None:
        return None
    content = content.rstrip(b"\0" if content.endswith(_PREALLOCATED) else b"").rstrip(b"\xff")
    # A decoder makes up what a scan lacks. If it lacks nothing, what follows it changes no pixel.
    if finished < components * _COEFFICIENTS or _checksum(content) != _checksum(content, _FILLER):
        raise invalid("the image is damaged or cut short (it ends before its last pixel)")
    return content + _END


def _finished_coefficients(content: bytes) -> int | None:
    """How many coefficients, over all components, have a scan of their last bit. None at an end."""
    finished: set[tuple[int, int]] = set()
    at = 0
    while marker := _MARKER.search(content, at):
        if marker[0] == _END:
            return None
        at = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        if marker[0][1] == _START_OF_SCAN and marker.end() + 8 <= at <= len(content):
            *components, first, last, bits = content[marker.end() + 3 : at]
            if not bits & 0x0F:
                finished |= {(c, n) for c in components[::2] for n in range(first, last + 1)}
    return len(finished)


def _checksum(content: bytes, filler: bytes = b"") -> int:
    picture, checksum = JpegImageFile(io.BytesIO(b"".join((content, filler, _END)))), 0
    for top in range(0, picture.height, _BAND_ROWS):
        band = picture.crop((0, top, picture.width, min(top + _BAND_ROWS, picture.height)))
        checksum = zlib.crc32(band.tobytes(), checksum)
    return checksum
