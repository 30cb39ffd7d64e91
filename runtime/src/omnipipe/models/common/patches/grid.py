"""Sizing pictures for encoders that take any grid of square cells, one embedding of output for each."""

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
    def merged_patches(self) -> int:
        return self.across * self.down


@dataclass(frozen=True)
class Picture:
    """A picture or a video's frame, and the bounds on its pixels that the request gave."""

    kind: Kind
    width: int
    height: int
    merged_patch_size: int
    given_least: int | None
    given_most: int | None

    def __post_init__(self) -> None:
        check_range(self.kind, self.given_least, self.given_most)
        if self.given_most and self.given_most < self.merged_patch_size**2:
            why = (
                f"the smallest picture that this model takes has {self.merged_patch_size**2} pixels"
            )
            raise unsupported_option(f"{self.kind}_max_pixels", why)

    def grid(self, least: float, most: float) -> Grid:
        """The grid nearest to the picture's own size with `least` to `most` pixels.

        These are defaults and budgets: `most` wins over `least`, and a given least over both.
        """
        area = self.merged_patch_size**2
        most = max(most, self.given_least or area, area)
        least = self.given_least or min(least, most)
        grid = Grid(*(round(side / self.merged_patch_size) for side in self._sides()))
        if grid.merged_patches * area < least:
            grid = self._covering(least)
        if grid.merged_patches * area > most:
            grid = self._within(most)
        if self.given_least and grid.merged_patches * area < least:
            covering = self._covering(least)
            if covering.merged_patches * area <= (self.given_most or math.inf):
                return covering
        return grid

    def _sides(self) -> tuple[int, int]:
        longest = _THINNEST * min(self.width, self.height)
        return min(self.width, longest), min(self.height, longest)

    def _covering(self, pixels: float) -> Grid:
        width, height = self._sides()
        scale = math.sqrt(pixels / (height * width))
        return Grid(*(math.ceil(side * scale / self.merged_patch_size) for side in (width, height)))

    def _within(self, pixels: float) -> Grid:
        width, height = self._sides()
        shrink = math.sqrt(height * width / pixels)
        # A side cannot go below one cell, so the other may have to give more.
        longest = int(pixels // self.merged_patch_size**2)
        sides = (math.floor(side / shrink / self.merged_patch_size) for side in (width, height))
        return Grid(*(min(max(side, 1), longest) for side in sides))
