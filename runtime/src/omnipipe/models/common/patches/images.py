"""An image at its own size, as one run of merged patches with three-axis positions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from omnipipe.media.probes import ImageProbe
from omnipipe.media.targets import ImageTarget
from omnipipe.models.common.patches import mrope
from omnipipe.models.common.patches.config import PatchProcessorConfig
from omnipipe.models.common.patches.grid import Grid, Picture
from omnipipe.prompt.budget import halvings
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import EmbeddingRun, EncoderInput, MediaSize, PromptReplacement

_LOW_DETAIL_PIXELS = 512 * 512


@dataclass(frozen=True)
class PatchImages:
    processor: PatchProcessorConfig
    side: int
    """Of a merged patch, in pixels."""
    token_id: int

    def sizes(self, probe: ImageProbe, attachment: Attachment) -> Iterator[MediaSize]:
        least, most = attachment.options.image_min_pixels, attachment.options.image_max_pixels
        picture = Picture("image", probe.width, probe.height, self.side, least, most)
        floor, budget = self.processor.least_pixels, most or self.processor.most_pixels
        if attachment.detail == "low":
            budget = min(budget, _LOW_DETAIL_PIXELS)
        given = most or attachment.detail == "high"
        for pixels in [budget] if given else halvings(budget, floor):
            grid = picture.grid(floor, pixels)
            yield MediaSize(grid.area, partial(self._replacement, grid))

    def _replacement(self, grid: Grid) -> PromptReplacement:
        target = ImageTarget(grid.across * self.side, grid.down * self.side)
        encoder_input = EncoderInput("image", target, self.token_id)
        return PromptReplacement(
            (EmbeddingRun(0, grid.area),), (encoder_input,), mrope.of_pictures(np.zeros(1), grid)
        )
