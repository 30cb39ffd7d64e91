"""An image at its own size, as one run of cells with three-axis positions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from omnipipe.families.budget import halvings
from omnipipe.families.conversation import Attachment
from omnipipe.families.geometry import mrope
from omnipipe.families.geometry.cell_config import ImageProcessor
from omnipipe.families.geometry.cells import Grid, Picture
from omnipipe.families.passage import Feed, Passage, Run, Size
from omnipipe.media.probes import ImageProbe
from omnipipe.media.targets import ImageTarget

_LOW_DETAIL_PIXELS = 512 * 512


@dataclass(frozen=True)
class CellImages:
    processor: ImageProcessor
    cell: int
    token_id: int

    def sizes(self, probe: ImageProbe, attachment: Attachment) -> Iterator[Size]:
        least, most = attachment.options.image_min_pixels, attachment.options.image_max_pixels
        picture = Picture("image", probe.width, probe.height, self.cell, least, most)
        floor, budget = self.processor.least_pixels, most or self.processor.most_pixels
        if attachment.detail == "low":
            budget = min(budget, _LOW_DETAIL_PIXELS)
        given = most or attachment.detail == "high"
        for pixels in [budget] if given else halvings(budget, floor):
            grid = picture.grid(floor, pixels)
            yield Size(grid.cells, partial(self._passage, grid))

    def _passage(self, grid: Grid) -> Passage:
        target = ImageTarget(grid.across * self.cell, grid.down * self.cell)
        feed = Feed("image", target, self.token_id)
        return Passage((Run(0, grid.cells),), (feed,), mrope.of_pictures(np.zeros(1), grid))
