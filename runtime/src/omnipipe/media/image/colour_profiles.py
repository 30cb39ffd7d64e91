"""A Pillow picture of any mode, depth and colour profile to opaque 8-bit sRGB."""

import io
import re
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from omnipipe.media import colour
from omnipipe.media.image import png, tiff
from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import Source
from omnipipe.media.sources import open_source

Codes = tuple[int, int]
"""Primaries and transfer curve, as `colour` numbers them."""

# Nearly every photograph is in one of these, and Little CMS is slow on a large one.
SRGB, DISPLAY_P3 = (1, 13), (12, 13)
SAME_LEVELS = 2
HEADER_BYTES = 2**16


def flattened(picture: Image.Image) -> Image.Image:
    """The picture over white, as 8-bit L, RGB or CMYK, still in its own colour space."""
    if picture.mode.startswith(("I", "F")):
        return _narrowed(picture)
    if picture.has_transparency_data:
        layer = picture if picture.mode in ("RGBA", "LA") else picture.convert("RGBA")
        flat = Image.new(layer.mode.removesuffix("A"), layer.size, "white")
        flat.paste(layer, mask=layer)
        return flat
    if picture.mode in ("L", "RGB", "CMYK"):
        return picture
    return picture.convert("L" if picture.mode == "1" else "RGB")


def flattening_bytes(picture: Image.Image) -> int:
    """For each pixel, in the picture and in the copies that `flattened` makes of it."""
    stored = 1 if picture.mode in ("1", "L", "P") else 4
    if picture.mode.startswith(("I", "F")):
        return 11
    if picture.has_transparency_data:
        return stored + (4 if picture.mode in ("RGBA", "LA") else 8)
    return stored + {"L": 0, "RGB": 0, "CMYK": 0, "1": 1}.get(picture.mode, 4)


def _narrowed(picture: Image.Image) -> Image.Image:
    """Deep grey to 8 bits. Values that fit no usual scale are stretched over the whole range."""
    inverted, picture = tiff.white_is_zero(picture), tiff.with_true_levels(picture)
    if picture.mode.startswith("I;16"):
        picture, low, high = picture.convert("I"), 0.0, float(tiff.top_level(picture))
    else:
        low, high = np.nan_to_num(picture.getextrema()).tolist()
        scales = (1, 255, 65535) if picture.mode == "F" else (65535,)
        if low >= 0 and high <= scales[-1]:
            low, high = 0, min(scale for scale in scales if high <= scale)
    if inverted:
        low, high = high, low
    gain = 255 / (high - low or 1)
    return picture.point(lambda level: level * gain + (0.5 - low * gain)).convert("L")


class ColourSpace:
    """What a picture's numbers mean. Applied after scaling, when there are usually fewer."""

    def __init__(self, source: Source, picture: Image.Image) -> None:
        profile = picture.info.get("icc_profile")
        self._profile = profile if isinstance(profile, bytes) else b""
        self._codes = _declared_codes(source, picture)
        if picture.format == "PNG":
            with open_source(source) as file:
                if codes := png.colour_codes(file):  # these outrank a profile
                    self._profile, self._codes = b"", codes

    def to_srgb(self, picture: Image.Image | Pixels) -> Pixels:
        mode = picture.mode if isinstance(picture, Image.Image) else "RGB"
        meaning = (self._profile and _understood(self._profile, mode)) or self._codes
        if isinstance(meaning, ImageCms.ImageCmsTransform):
            if not isinstance(picture, Image.Image):
                picture = Image.fromarray(picture)
            return np.asarray(meaning.apply(picture))
        if isinstance(picture, Image.Image):
            picture = np.asarray(picture if mode == "RGB" else picture.convert("RGB"))
        return picture if colour.is_like_srgb(*meaning) else colour.to_srgb(picture, *meaning)


def _declared_codes(source: Source, picture: Image.Image) -> Codes:
    if codes := picture.info.get("nclx_profile"):
        return codes["color_primaries"], codes["transfer_characteristics"]
    if picture.format == "AVIF":  # Pillow does not pass this box on
        with open_source(source) as file:
            if box := re.search(rb"colrnclx\x00(.)\x00(.)", file.read(HEADER_BYTES), re.DOTALL):
                return ord(box[1]), ord(box[2])
    return SRGB


@lru_cache(maxsize=4)
def _understood(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | Codes | None:
    """Codes for a profile that acts like a common one. None if it is broken or for another mode."""
    try:
        stored = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(stored, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":
        swatches = (np.indices((6, 6, 6)) * 51).astype(np.uint8).reshape(3, 1, -1).T
        shown = np.asarray(transform.apply(Image.fromarray(swatches)), np.int16)
        for codes in (SRGB, DISPLAY_P3):
            if np.abs(shown - colour.to_srgb(swatches, *codes)).max() <= SAME_LEVELS:
                return codes
    return transform
