"""Images: their size as shown, and their pixels as planned tiles."""

from collections.abc import Callable, Iterator

from PIL import Image

from omnipipe.media import jpeg
from omnipipe.media.orientation import Pixels
from omnipipe.media.pictures import stored_orientation
from omnipipe.media.probes import ImageProbe, Source
from omnipipe.media.profiles import ColourSpace, flattened
from omnipipe.media.scaling import Scaler
from omnipipe.media.sources import size_of
from omnipipe.media.targets import Filter, ImageTarget

Size = tuple[int, int]

KERNELS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
REDUCING_GAP = 4
"""Beyond this ratio pixels are first averaged in blocks, which bounds the filter's length."""
JPEGS = ("JPEG", "MPO")
# What decoding and flattening hold at once, for formats whose libraries keep copies of their own.
BYTES_PER_PIXEL = {"WEBP": 22, "AVIF": 24, "HEIF": 24, "JPEG2000": 32, "TIFF": 18}
BYTES_PER_LINE = 32


def probe(source: Source, picture: Image.Image) -> ImageProbe:
    width, height = stored_orientation(picture).size(*picture.size)
    memory = BYTES_PER_PIXEL.get(picture.format or "", 13) * width * height
    return ImageProbe(
        width, height, memory + BYTES_PER_LINE * (width + height) + 3 * size_of(source)
    )


def decode(source: Source, picture: Image.Image, target: ImageTarget) -> Iterator[Pixels]:
    """The tiles of each grid, as (tiles, height, width, 3)."""
    width, height = target.width, target.height
    orientation = stored_orientation(picture)
    sizes = [orientation.size(columns * width, rows * height) for rows, columns in target.grids]
    largest = max(size[0] for size in sizes), max(size[1] for size in sizes)
    scaled = _decoded(source, picture, largest, target.filter)
    space = ColourSpace(picture)
    for (rows, columns), size in zip(target.grids, sizes, strict=True):
        pixels = orientation.upright(space.to_srgb(scaled(size)))
        tiles = pixels.reshape(rows, height, columns, width, 3).swapaxes(1, 2)
        yield tiles.reshape(-1, height, width, 3)


def resized(picture: Image.Image, size: Size, kernel: Filter) -> Image.Image:
    if picture.size == size:
        return picture
    return picture.resize(size, KERNELS[kernel], reducing_gap=REDUCING_GAP)


def _decoded(
    source: Source, picture: Image.Image, largest: Size, kernel: Filter
) -> Callable[[Size], Image.Image | Pixels]:
    """Decodes once, and gives the way to scale the result to any size up to `largest`."""
    if picture.format in JPEGS:
        if (planes := jpeg.planes_of(source, picture, largest)) is not None:
            return lambda size: Scaler(*size, kernel)(planes)
        picture.draft(None, (largest[0] * jpeg.OVERSAMPLING, largest[1] * jpeg.OVERSAMPLING))
    picture.load()
    flat = flattened(picture)
    return lambda size: resized(flat, size, kernel)
