"""Pillow, confined to formats that it decodes by itself, to the pixel limit and to one thread."""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pillow_heif
from PIL import AvifImagePlugin, ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from omnipipe.media.orientation import Orientation
from omnipipe.media.probes import Source
from omnipipe.media.refusals import check_pixels, too_many_pixels
from omnipipe.media.sources import open_source
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB

# Not EPS, which runs Ghostscript, nor IPTC, which opens what it holds as any format at all.
FORMATS = (
    *("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "BMP", "TIFF", "JPEG2000", "PPM", "PSD"),
    *("ICO", "CUR", "ICNS", "QOI", "DDS", "PCX", "SGI", "SUN", "XBM", "XPM", "DIB", "TGA"),
)

pillow_heif.register_heif_opener(
    decode_threads=1, thumbnails=False, depth_images=False, aux_images=False
)
AvifImagePlugin.DEFAULT_MAX_THREADS = 1
# Photo editors leave megabytes of history in one chunk, which Pillow would refuse.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 16 * MiB


@contextmanager
def open_picture(source: Source, limits: MediaLimits) -> Iterator[Image.Image | None]:
    """The picture with only its header read, or None if the source is in no picture format."""
    with open_source(source) as file, _pixel_guard(limits):
        try:
            picture = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            picture = None
        if picture is not None:
            check_pixels(picture.width, picture.height, limits)
        yield picture


@contextmanager
def _pixel_guard(limits: MediaLimits) -> Iterator[None]:
    """Pillow's own check, which also sees pictures inside others. It fails at twice its setting."""
    before = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = (limits.max_source_pixels + 1) // 2
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        count = re.search(r"\d+", str(error))
        found = f"the picture has {int(count[0]):,} pixels" if count else "the picture is too large"
        raise too_many_pixels(found, limits) from error
    finally:
        Image.MAX_IMAGE_PIXELS = before


def stored_orientation(picture: Image.Image) -> Orientation:
    """What is left to do: Pillow turns TIFF and HEIF by itself, and gives AVIF's boxes as EXIF."""
    if picture.format in ("TIFF", "HEIF") or not picture.info.get("exif"):
        return Orientation.KEEP
    exif = Image.Exif()
    try:
        exif.load(picture.info["exif"])
        return Orientation(exif.get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return Orientation.KEEP
