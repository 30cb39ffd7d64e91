"""What a TIFF says of its pixels and Pillow does not apply."""

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin
from PIL.TiffImagePlugin import II, MM, TiffImageFile

_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_MOST_STRETCH = 5
"""A fax's resolutions differ by up to 408 to 98. A greater difference is taken for a mistake."""
_UNSIGNED, _FLOAT = (1,), (3,)
_MORE_GREYS = {
    (II, _FLOAT, 16): ("I;16", "I;16"),
    (MM, _FLOAT, 16): ("I;16B", "I;16B"),
    (II, _FLOAT, 64): ("F", "F;64F"),
    (MM, _FLOAT, 64): ("F", "F;64BF"),
    (MM, _UNSIGNED, 32): ("I", "I;32B"),
}
"""Pillow's modes for the deep greys that it does not list. FFmpeg misreads or refuses them."""
_NATIVE = {
    "F;32BF": "F;32NF",
    "F;64BF": "F;64NF",
    "I;16BS": "I;16NS",
    "I;32B": "I;32N",
    "I;32BS": "I;32NS",
}

for (_order, _format, _bits), _modes in _MORE_GREYS.items():
    TiffImagePlugin.OPEN_INFO[_order, _BLACK_IS_ZERO, _format, 1, (_bits,), ()] = _modes
# Pillow opens only some deep greys when 0 is white, and inverts none of them.
for (_order, _zero, *_form), _modes in list(TiffImagePlugin.OPEN_INFO.items()):
    if _zero == _BLACK_IS_ZERO and _modes[0].startswith(("I", "F")):
        TiffImagePlugin.OPEN_INFO.setdefault((_order, _WHITE_IS_ZERO, *_form), _modes)  # type: ignore[arg-type]


def correct_byte_order(picture: Image.Image) -> None:
    """libtiff decompresses into this machine's byte order, which Pillow would swap again."""
    if isinstance(picture, TiffImageFile) and picture.use_load_libtiff and picture.tile:
        (tile,) = picture.tile
        assert isinstance(tile.args, tuple)
        layout, *rest = tile.args
        picture.tile = [tile._replace(args=(_NATIVE.get(layout, layout), *rest))]


def with_true_levels(picture: Image.Image) -> Image.Image:
    """Pillow holds half floats, and unsigned levels from 2**31 on, as other kinds of number."""
    if not isinstance(picture, TiffImageFile):
        return picture
    form = picture.tag_v2.get(ExifTags.Base.SampleFormat, _UNSIGNED)
    if picture.mode.startswith("I;16") and form == _FLOAT:
        meant = ">f2" if picture.mode == "I;16B" else "<f2"
    elif picture.mode == "I" and form == _UNSIGNED and np.min(picture.getextrema()) < 0:
        meant = "=u4"
    else:
        return picture
    return Image.fromarray(np.asarray(picture).view(meant).astype(np.float32))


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
