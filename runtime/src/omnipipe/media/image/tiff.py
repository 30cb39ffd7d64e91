"""What a TIFF says of its pixels and Pillow does not apply."""

from PIL import ExifTags, Image, TiffImagePlugin
from PIL.TiffImagePlugin import TiffImageFile

_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_MOST_STRETCH = 5
"""A fax's resolutions differ by up to 408 to 98. A greater difference is taken for a mistake."""

# Pillow opens only some deep greys when 0 is white, and inverts none of them.
for (_order, _zero, *_form), _modes in list(TiffImagePlugin.OPEN_INFO.items()):
    if _zero == _BLACK_IS_ZERO and _modes[0].startswith(("I", "F")):
        TiffImagePlugin.OPEN_INFO.setdefault((_order, _WHITE_IS_ZERO, *_form), _modes)  # type: ignore[arg-type]


def white_is_zero(picture: Image.Image) -> bool:
    tag = ExifTags.Base.PhotometricInterpretation
    return isinstance(picture, TiffImageFile) and picture.tag_v2.get(tag) == _WHITE_IS_ZERO


def top_level(picture: Image.Image) -> int:
    """The greatest level of a picture that Pillow holds in 16 bits. A TIFF may have only 12."""
    tags = picture.tag_v2 if isinstance(picture, TiffImageFile) else None
    return 4095 if tags and tags.get(ExifTags.Base.BitsPerSample) == (12,) else 65535


def with_square_pixels(picture: Image.Image) -> tuple[int, int]:
    """The picture's size, with the side that has the lower resolution stretched."""
    if not isinstance(picture, TiffImageFile):
        return picture.size
    tags = picture.tag_v2
    try:
        tallness = float(tags[ExifTags.Base.XResolution]) / float(tags[ExifTags.Base.YResolution])
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return picture.size
    if not 1 / _MOST_STRETCH <= tallness <= _MOST_STRETCH:
        return picture.size
    if tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8):  # Pillow's size is the upright one
        tallness = 1 / tallness
    return round(picture.width / min(tallness, 1)), round(picture.height * max(tallness, 1))
