"""Photographs from scikit-image, and plain pictures whose orientation can be read."""

import io
import itertools
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

PHOTOS = {
    "cat": "chelsea.png",
    "astronaut": "astronaut.png",
    "coffee": "coffee.png",
    "rocket": "rocket.jpg",
    "motorcycle": "motorcycle_left.png",
}
QUADRANT_COLOURS = ((200, 40, 40), (40, 60, 200), (220, 160, 40), (40, 170, 90))


def picture(name="cat", size=None):
    """One of PHOTOS as a Pillow image, stretched to `size` (width, height) if that is given."""
    image = Image.open(Path(find_spec("skimage").origin).parent / "data" / PHOTOS[name])
    image = image.convert("RGB")
    return image.resize(size, Image.Resampling.LANCZOS) if size else image


def collage(width, height):
    """Photographs side by side at their own size: as much detail in each pixel as a camera's."""
    canvas = Image.new("RGB", (width, height))
    photos = itertools.cycle([picture(name) for name in PHOTOS])
    for top, left in itertools.product(range(0, height, 300), range(0, width, 450)):
        canvas.paste(next(photos), (left, top))
    return canvas


def encoded(image, container="PNG", **options):
    file = io.BytesIO()
    image.save(file, container, **options)
    return file.getvalue()


@cache
def photo(name="cat", size=None, container="JPEG", quality=90):
    return encoded(picture(name, size), container, quality=quality)


def quartered(width=96, height=64, colours=QUADRANT_COLOURS):
    """A Pillow image of four plain quarters, in reading order."""
    pixels = np.empty((height, width, 3), np.uint8)
    y, x = height // 2, width // 2
    pixels[:y, :x], pixels[:y, x:], pixels[y:, :x], pixels[y:, x:] = colours
    return Image.fromarray(pixels)


def quadrants(pixels):
    """The mean colour of each quarter, in reading order; a side of one pixel counts twice."""
    pixels = np.asarray(pixels)
    rows, columns = ((slice(max(n // 2, 1)), slice(n // 2, None)) for n in pixels.shape[:2])
    return np.array([pixels[y, x].mean(axis=(0, 1)) for y in rows for x in columns])
