"""The settings that Qwen3's vision encoder and its image processor have in every family."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs


class PatchVisionConfig(Struct, frozen=True):
    patch_size: int
    spatial_merge_size: int
    temporal_patch_size: int

    @property
    def merged_patch_size(self) -> int:
        """The side of the square of pixels that makes one embedding."""
        return self.patch_size * self.spatial_merge_size


class Areas(Struct, frozen=True):
    """Despite their names, these are numbers of pixels."""

    shortest_edge: int = 56 * 56
    longest_edge: int = 28 * 28 * 1280


class PatchProcessorConfig(Struct, frozen=True):
    image_mean: configs.Channels
    image_std: configs.Channels
    min_pixels: int | None = None
    max_pixels: int | None = None
    size: Areas = Areas()

    @property
    def least_pixels(self) -> int:
        return self.min_pixels or self.size.shortest_edge

    @property
    def most_pixels(self) -> int:
        return self.max_pixels or self.size.longest_edge


def image_processor(checkpoint: Checkpoint) -> PatchProcessorConfig:
    return configs.read_processor(checkpoint, "image_processor", PatchProcessorConfig)
