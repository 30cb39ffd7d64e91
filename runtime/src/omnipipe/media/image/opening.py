"""Pillow, confined to formats that it decodes by itself, to the pixel limit and to one thread."""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from typing import BinaryIO

import pillow_heif
from PIL import AvifImagePlugin, ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from omnipipe.media.image import png
from omnipipe.media.orientation import Orientation
from omnipipe.media.probes import Source
from omnipipe.media.refusals import check_pixels, too_many_pixels
from omnipipe.media.sources import open_source, size_of
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB

# Not EPS, which runs Ghostscript, nor IPTC, which opens what it holds as any format at all.
FORMATS = (
    *("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "BMP", "TIFF", "JPEG2000", "PPM", "PSD"),
    *("ICO", "CUR", "ICNS", "QOI", "DDS", "PCX", "SGI", "SUN", "XBM", "XPM", "DIB", "TGA"),
)
READ_WHOLE = ("WEBP", "AVIF", "HEIF")
PAINTED_ON_OPENING = ("GIF", "ICO")
SMALL_CANVAS = 2**20
BYTES_PER_CANVAS_PIXEL = 8

pillow_heif.register_heif_opener(
    decode_threads=1, thumbnails=False, depth_images=False, aux_images=False
)
Image.init()
AvifImagePlugin.DEFAULT_MAX_THREADS = 1
# Photo editors leave megabytes of history in one chunk, which Pillow would refuse.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 16 * MiB


@contextmanager
def open_picture(source: Source, limits: MediaLimits) -> Iterator[Image.Image | None]:
    """The picture with only its header read, or None if the source is in no picture format."""
    try:
        with open_source(source) as file, _at_most(limits.max_source_pixels):
            check_pixels(*png.animated_size(file), limits)
            if (picture := _opened(file)) is not None:
                check_pixels(picture.width, picture.height, limits)
                if picture.format == "PNG" and "exif" not in picture.info:
                    _add_trailing_exif(file, picture)
            yield picture
    except Image.DecompressionBombError as error:
        raise too_many_pixels(f"the picture has {_pixels_in(error):,} pixels", limits) from error


def _add_trailing_exif(file: BinaryIO, picture: Image.Image) -> None:
    position = file.tell()
    if exif := png.trailing_exif(file):
        picture.info["exif"] = exif
    file.seek(position)


def _opened(file: BinaryIO) -> Image.Image | None:
    # While the header is read, and no longer, this forgives a wrong checksum on a PNG's notes.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        return None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = False


def opening_bytes(source: Source, limits: MediaLimits) -> int:
    """The memory that `open_picture` takes, in the formats where it reads more than a header."""
    with open_source(source) as file:
        head = file.read(16)
        if _starts_as(head, READ_WHOLE):
            return 3 * size_of(source)
        pixels = prod(png.animated_size(file))
        if _starts_as(head, PAINTED_ON_OPENING):
            try:
                with _at_most(SMALL_CANVAS), suppress(UnidentifiedImageError):
                    Image.open(file, formats=PAINTED_ON_OPENING)
            except Image.DecompressionBombError as error:
                pixels = _pixels_in(error)
    # A picture past the limit is refused before it is painted.
    return BYTES_PER_CANVAS_PIXEL * pixels if pixels <= limits.max_source_pixels else 0


def _starts_as(head: bytes, formats: tuple[str, ...]) -> bool:
    return any(accepts(head) for name in formats if (accepts := Image.OPEN[name][1]))


@contextmanager
def _at_most(pixels: int) -> Iterator[None]:
    """Pillow's own check, which also sees pictures inside others. It fails at twice its setting."""
    before = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = (pixels + 1) // 2
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def _pixels_in(error: Image.DecompressionBombError) -> int:
    return int(re.findall(r"\d+", str(error))[0])


def stored_orientation(picture: Image.Image) -> Orientation:
    """What is left to do: Pillow turns TIFF and HEIF by itself, and gives AVIF's boxes as EXIF."""
    if picture.format in ("TIFF", "HEIF"):
        return Orientation.KEEP
    try:
        # This also knows EXIF as a PNG's text and as XMP. A PNG's own method would decode it.
        exif = Image.Image.getexif(picture)
        return Orientation(exif.get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return Orientation.KEEP
