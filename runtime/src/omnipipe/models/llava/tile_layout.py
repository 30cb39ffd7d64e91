"""How the patches of a picture's tiles become lines of embeddings, for processor and encoders."""

import math
from typing import NamedTuple

from omnipipe.models.common.patches.grid import Grid
from omnipipe.models.llava.config import Next

ENDED = (1,)
"""The arrangement of a lone tile or of a video: as it comes, and then one newline embedding."""

_TOLERATED = 1.1
"""Lines that are too long by less than this factor are not scaled down."""


class Mosaic(NamedTuple):
    """The arrangement of a tile of the whole picture, followed by those of a grid."""

    across: int
    down: int
    kept_columns: int
    kept_lines: int
    """The patches in the grid's middle, which are not padding."""
    columns: int
    lines: int
    """What those are scaled to. A newline embedding follows each line."""

    @classmethod
    def of(cls, width: int, height: int, grid: Grid, model: Next) -> "Mosaic":
        columns, lines = grid.across * model.patches, grid.down * model.patches
        if width / height > columns / lines:
            lines = _unpadded(lines, height * (columns / width))
        else:
            columns = _unpadded(columns, width * (lines / height))
        excess = math.sqrt(lines * columns / (model.most_tiles * model.patches**2))
        shrink = excess if excess > _TOLERATED else 1
        return cls(*grid, columns, lines, int(columns // shrink), int(lines // shrink))

    def num_embeddings(self, model: Next) -> int:
        return model.tile_embeddings + self.lines * (self.columns + 1)

    def fits(self, tiles: int, model: Next) -> bool:
        grid = Grid(self.across, self.down)
        scaled = (self.columns, self.lines) != (self.kept_columns, self.kept_lines)
        return (
            grid in model.grids
            and tiles == 1 + grid.area
            and scaled <= self.columns <= self.kept_columns <= self.across * model.patches
            and scaled <= self.lines <= self.kept_lines <= self.down * model.patches
        )


def _unpadded(patches: int, covered: float) -> int:
    """As many go from either end. The count of embeddings depends on transformers' rounding."""
    return patches - (patches - int(round(covered, 7))) // 2 * 2
