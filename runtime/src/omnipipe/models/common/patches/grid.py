"""Sizing pictures for encoders that take any grid of merged patches, each one embedding."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from omnipipe.prompt.replacement import check_range, unsupported_option
from omnipipe.protocol.prompt import Kind

_THINNEST = 200
"""No grid is longer than this many times its breadth; thinner pictures are squeezed to it."""


class Grid(NamedTuple):
    across: int
    down: int

    @property
    def area(self) -> int:
        return self.across * self.down


@dataclass(frozen=True)
class Picture:
    """A picture or a video's frame, and the bounds on its pixels that the request gave."""

    kind: Kind
    width: int
    height: int
    side: int
    """Of a merged patch, in pixels."""
    given_least: int | None
    given_most: int | None

    def __post_init__(self) -> None:
        check_range(self.kind, self.given_least, self.given_most)
        if self.given_most and self.given_most < self.side**2:
            why = f"the smallest picture that this model takes has {self.side**2} pixels"
            raise unsupported_option(f"{self.kind}_max_pixels", why)

    def grid(self, least: float, most: float) -> Grid:
        """The grid nearest to the picture's own size with `least` to `most` pixels.

        `most` wins over `least`, and the request's own minimum wins over both.
        """
        patch = self.side**2
        most = max(most, self.given_least or patch, patch)
        least = self.given_least or min(least, most)
        grid = Grid(*(round(side / self.side) for side in self._sides()))
        if grid.area * patch < least:
            grid = self._covering(least)
        if grid.area * patch > most:
            grid = self._within(most)
        if self.given_least and grid.area * patch < least:
            covering = self._covering(least)
            if covering.area * patch <= (self.given_most or math.inf):
                return covering
        return grid

    def _sides(self) -> tuple[int, int]:
        longest = _THINNEST * min(self.width, self.height)
        return min(self.width, longest), min(self.height, longest)

    def _covering(self, pixels: float) -> Grid:
        width, height = self._sides()
        scale = math.sqrt(pixels / (height * width))
        return Grid(*(math.ceil(side * scale / self.side) for side in (width, height)))

    def _within(self, pixels: float) -> Grid:
        width, height = self._sides()
        shrink = math.sqrt(height * width / pixels)
        # A side cannot go below one merged patch, so the other may have to give more.
        longest = int(pixels // self.side**2)
        sides = (math.floor(side / shrink / self.side) for side in (width, height))
        return Grid(*(min(max(side, 1), longest) for side in sides))
