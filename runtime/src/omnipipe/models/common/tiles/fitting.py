"""Fitting pictures to encoders that take square tiles of one size."""

from collections.abc import Iterable

from omnipipe.media.targets import BLACK, Colour, Fit
from omnipipe.models.common.configs import Channels
from omnipipe.models.common.patches.grid import Grid

WidthHeight = tuple[int, int]


def best_grid(picture: WidthHeight, grids: Iterable[Grid], side: int) -> Grid:
    """The first of the smallest grids that keep the most of the picture's pixels."""
    width, height = picture

    def merit(grid: Grid) -> tuple[int, int]:
        scale = min(grid.across * side / width, grid.down * side / height)
        return min(int(width * scale) * int(height * scale), width * height), -grid.area

    return max(grids, key=merit)


def centred(scaled: WidthHeight, canvas: WidthHeight, colour: Colour = BLACK) -> Fit:
    """The picture, scaled to this size, in the middle. An odd pixel goes right or below.

    What the canvas has over is padded, and what the picture has over is cropped.
    """
    (left, right, x0, x1), (top, bottom, y0, y1) = map(_centred_side, scaled, canvas)
    return Fit((x0, y0, x1, y1), (left, top, right, bottom), colour)


def contained(picture: WidthHeight, side: int, colour: Colour) -> Fit:
    """All of the picture in one tile, in its own proportions."""
    width, height = (round(each * side / max(picture)) for each in picture)
    return centred((width, height), (side, side), colour)


def covering(picture: WidthHeight, side: int, shortest: int | None = None) -> Fit:
    """The middle of the picture, once its shorter side is scaled to `shortest` or to the tile's."""
    width, height = (int((shortest or side) * each / min(picture)) for each in picture)
    return centred((width, height), (side, side))


def part(picture: WidthHeight, left: int, top: int, right: int, bottom: int) -> Fit:
    """These pixels of the picture, stretched."""
    width, height = picture
    return Fit((left / width, top / height, right / width, bottom / height))


def colour_of(mean: Channels) -> Colour:
    """The colour that a processor pads with, given its `image_mean`."""
    red, green, blue = (int(channel * 255) for channel in mean)
    return red, green, blue


def _centred_side(scaled: int, canvas: int) -> tuple[int, int, float, float]:
    scaled = max(scaled, 1)
    before = abs(canvas - scaled) // 2
    if scaled > canvas:
        return 0, 0, before / scaled, (before + canvas) / scaled
    return before, canvas - scaled - before, 0.0, 1.0
