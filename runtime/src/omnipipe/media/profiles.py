"""A Pillow picture of any mode, depth and colour profile to opaque 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from omnipipe.media import colour
from omnipipe.media.orientation import Pixels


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


def _narrowed(picture: Image.Image) -> Image.Image:
    """Deep grey to 8 bits. Values that fit no usual scale are stretched over the whole range."""
    if picture.mode.startswith("I;16"):
        picture, low, high = picture.convert("I"), 0.0, 65535.0
    else:
        low, high = np.nan_to_num(picture.getextrema()).tolist()
        scales = (1, 255, 65535) if picture.mode == "F" else (65535,)
        if low >= 0 and high <= scales[-1]:
            low, high = 0, min(scale for scale in scales if high <= scale)
    gain = 255 / (high - low or 1)
    return picture.point(lambda level: level * gain + (0.5 - low * gain)).convert("L")


class ColourSpace:
    """What a picture's numbers mean. Applied after scaling, when there are usually fewer."""

    def __init__(self, picture: Image.Image) -> None:
        profile = picture.info.get("icc_profile")
        self._profile = profile if isinstance(profile, bytes) else b""
        codes = picture.info.get("nclx_profile") or {}
        self._codes = (codes.get("color_primaries", 1), codes.get("transfer_characteristics", 1))

    def to_srgb(self, picture: Image.Image | Pixels) -> Pixels:
        mode = picture.mode if isinstance(picture, Image.Image) else "RGB"
        if self._profile and (transform := _transform(self._profile, mode)):
            if not isinstance(picture, Image.Image):
                picture = Image.fromarray(picture)
            return np.asarray(transform.apply(picture))
        if isinstance(picture, Image.Image):
            picture = np.asarray(picture if mode == "RGB" else picture.convert("RGB"))
        if colour.is_like_srgb(*self._codes):
            return picture
        return colour.to_srgb(picture, *self._codes)


@lru_cache(maxsize=4)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is broken, is for another mode, or is sRGB under any name."""
    try:
        stored = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(stored, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode != "RGB":
        return transform
    swatches = (np.indices((6, 6, 6)) * 51).astype(np.uint8).reshape(3, 1, -1).T
    shown = np.asarray(transform.apply(Image.fromarray(swatches)), np.int16)
    return transform if np.abs(shown - swatches).max() > 1 else None
