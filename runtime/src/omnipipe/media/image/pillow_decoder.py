"""Images: their size as shown, and their pixels as planned tiles."""

import io
from collections.abc import Callable, Iterator
from math import ceil, prod

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from omnipipe.media.cost import REDUCING_GAP
from omnipipe.media.ffmpeg.scaling import PartScaler
from omnipipe.media.fitting import in_pixels, padded, suits_ffmpeg, uncropped
from omnipipe.media.image import jpeg, jpeg_ending, tiff
from omnipipe.media.image.colour_profiles import ColourSpace, flattened, flattening_bytes
from omnipipe.media.image.opening import stored_orientation
from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import ImageProbe, Source
from omnipipe.media.sources import size_of
from omnipipe.media.targets import WHOLE, Box, Filter, ImageTarget

Size = tuple[int, int]

KERNELS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
# Bytes for each pixel that a format's library holds in addition to Pillow's picture.
LIBRARY_BYTES = {"PNG": 0, "BMP": 2, "GIF": 4, "TIFF": 8, "WEBP": 16, "JPEG2000": 24}
OTHER_LIBRARY_BYTES = 20
BYTES_PER_LINE = 32


def probe(source: Source, picture: Image.Image) -> ImageProbe:
    width, height = stored_orientation(picture).size(*tiff.with_square_pixels(picture))
    pixels = ceil((_library_bytes(picture) + flattening_bytes(picture)) * prod(picture.size))
    lines = BYTES_PER_LINE * (width + height)
    return ImageProbe(width, height, pixels + lines + 3 * size_of(source))


def _library_bytes(picture: Image.Image) -> float:
    if isinstance(picture, JpegImageFile):
        return jpeg.coefficient_bytes(picture)
    if picture.format == "PNG" and getattr(picture, "is_animated", False):
        return LIBRARY_BYTES["GIF"]
    return LIBRARY_BYTES.get(picture.format or "", OTHER_LIBRARY_BYTES)


def decode(source: Source, picture: Image.Image, target: ImageTarget) -> Iterator[Pixels]:
    """The tiles of each grid, as (tiles, height, width, 3)."""
    orientation = stored_orientation(picture)
    parts = [(orientation.size(*v.inner), orientation.stored(v.fit.crop)) for v in target.views]
    scaled = _decoded(source, picture, parts, target.filter)
    space = ColourSpace(source, picture)
    for view, part in zip(target.views, parts, strict=True):
        pixels = orientation.upright(space.to_srgb(scaled(*part)))
        yield tiled(padded(pixels, view.fit), view.rows, view.columns)


def tiled(pixels: Pixels, rows: int, columns: int) -> Pixels:
    height, width = pixels.shape[0] // rows, pixels.shape[1] // columns
    tiles = pixels.reshape(rows, height, columns, width, 3).swapaxes(1, 2)
    return tiles.reshape(-1, height, width, 3)


def resized(
    picture: Image.Image, size: Size, kernel: Filter, crop: Box, extent: Box | None = None
) -> Image.Image:
    """`extent` is the part of a reduced JPEG that is the picture."""
    if picture.size == size and crop == WHOLE:
        return picture
    box = in_pixels(crop, *extent[2:] if extent else picture.size)
    return picture.resize(size, KERNELS[kernel], box, reducing_gap=REDUCING_GAP)


def _decoded(
    source: Source, picture: Image.Image, parts: list[tuple[Size, Box]], kernel: Filter
) -> Callable[[Size, Box], Image.Image | Pixels]:
    """Decodes once, and gives the way to scale each of these crops to its size."""
    extent = None
    if isinstance(picture, JpegImageFile):
        if whole := jpeg_ending.mended(source, len(picture.getbands())):
            source, picture = whole, JpegImageFile(io.BytesIO(whole))
        widths, heights = zip(*(uncropped(crop, *size) for size, crop in parts), strict=True)
        extent = jpeg.reduce(picture, (max(widths), max(heights)))
        planar = extent is None and all(suits_ffmpeg(crop, *picture.size) for _, crop in parts)
        if planar and (planes := jpeg.planes_of(source, picture)) is not None:
            return lambda size, crop: PartScaler(*size, kernel, crop)(planes)
    tiff.correct_byte_order(picture)
    picture.load()
    flat = flattened(picture)
    return lambda size, crop: resized(flat, size, kernel, crop, extent)
