"""The encoders' parameters, and the activations of one of their passes."""

import math
from dataclasses import dataclass

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint.sections import Size, read_section
from omnipipe.models.common.patches.config import PatchVisionConfig, image_processor


@dataclass(frozen=True)
class LargestPicture:
    """The largest piece of media that goes through an encoder in one pass."""

    shape: tuple[int, int, int, int]
    embeddings: int


@dataclass(frozen=True)
class EncoderFootprint:
    parameters: int
    vision_values: int
    """The most values that a pass holds at once, for each embedding that it makes."""
    picture: LargestPicture
    """With the checkpoint's own media options."""
    merged_patch_size: int = 0
    """The side of the pixels that make one embedding, where a picture is not cut into tiles."""
    audio_values: int = 0

    def largest_picture(self, max_pixels: int | None, context_length: int) -> LargestPicture:
        """Tiles are few, so a limit on pixels matters only for a picture that is encoded whole."""
        if not (side := self.merged_patch_size):
            return self.picture
        embeddings = max_pixels // side**2 if max_pixels else self.picture.embeddings
        return square_picture(min(embeddings, context_length), side)


def square_picture(embeddings: int, merged_patch_size: int) -> LargestPicture:
    across = max(math.ceil(math.sqrt(embeddings)), 1)
    return LargestPicture((1, across * merged_patch_size, across * merged_patch_size, 3), across**2)


def linear(inputs: int, outputs: int) -> int:
    return (inputs + 1) * outputs


def layer_parameters(hidden: int, inner: int) -> int:
    """Attention, a feed-forward layer and two layer norms, all with biases."""
    return 4 * linear(hidden, hidden) + linear(hidden, inner) + linear(inner, hidden) + 4 * hidden


class Vit(Struct, frozen=True):
    """An encoder of square tiles. The defaults are SigLIP's."""

    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_hidden_layers: int = 12
    image_size: Size = 224
    patch_size: Size = 16

    @property
    def patches(self) -> int:
        return (self.image_size // self.patch_size) ** 2

    @property
    def parameters(self) -> int:
        """Its patch embedding, positions, layers and last norm."""
        hidden = self.hidden_size
        layers = self.num_hidden_layers * layer_parameters(hidden, self.intermediate_size)
        return linear(3 * self.patch_size**2, hidden) + (self.patches + 2) * hidden + layers

    def footprint(
        self, parameters: int, embeddings: int, width: int, tiles: int = 1, states: int = 0
    ) -> EncoderFootprint:
        """A tile gives `embeddings` of `width`, and the outputs of `states` layers are kept."""
        layer = 3 * self.intermediate_size + (6 + states) * self.hidden_size
        tile = self.patches * (max(layer, 4 * width) + 3 * 3 * self.patch_size**2)
        picture = LargestPicture((tiles, self.image_size, self.image_size, 3), tiles * embeddings)
        return EncoderFootprint(parameters, math.ceil(tile / embeddings), picture)


class PatchVit(PatchVisionConfig, frozen=True):
    """Qwen3's vision encoder. The defaults are transformers'."""

    depth: Size = 27
    hidden_size: Size = 1152
    intermediate_size: Size = 4304
    out_hidden_size: Size = 3584
    num_position_embeddings: Size = 2304
    deepstack_visual_indexes: tuple[int, ...] = (8, 16, 24)

    @property
    def taps(self) -> int:
        """The layers whose output goes to the language model."""
        return 1 + len(self.deepstack_visual_indexes)

    @property
    def trunk(self) -> int:
        """The parameters before the mergers."""
        hidden = self.hidden_size
        layers = self.depth * layer_parameters(hidden, self.intermediate_size)
        return linear(self._patch_values, hidden) + self.num_position_embeddings * hidden + layers

    def merger(self, hidden: int) -> int:
        """The parameters of one that takes patches of this width, without its norm."""
        merged = hidden * self.spatial_merge_size**2
        return linear(merged, merged) + linear(merged, self.out_hidden_size)

    def footprint(self, parameters: int, max_pixels: int, tap_values: int) -> EncoderFootprint:
        """Of each tapped layer, `tap_values` for each embedding are kept until the end."""
        # The peak is in the rotary embedding, which makes several float32 copies of q and k.
        layer = max(20 * self.hidden_size, 2 * self.intermediate_size + 6 * self.hidden_size)
        values = self.spatial_merge_size**2 * (layer + self._patch_values)
        values += (self.taps - 1) * tap_values
        side = self.merged_patch_size
        return EncoderFootprint(
            parameters, values, square_picture(max_pixels // side**2, side), side
        )

    @property
    def _patch_values(self) -> int:
        return 3 * self.temporal_patch_size * self.patch_size**2


def has_processor_config(checkpoint: Checkpoint) -> bool:
    return any(checkpoint.folder.glob("*processor_config.json"))


def deepstack_encoder(
    checkpoint: Checkpoint, path: str, published_pixels: int, **defaults: object
) -> EncoderFootprint:
    """Qwen3's vision encoder with a merger for each tap. Deepstack's normalise merged patches.

    `published_pixels` is the family's picture limit, for a folder that has only config.json.
    """
    vit = read_section(checkpoint, path, PatchVit, **defaults)
    norms = 2 * vit.hidden_size * (1 + (vit.taps - 1) * vit.spatial_merge_size**2)
    parameters = vit.trunk + vit.taps * vit.merger(vit.hidden_size) + norms
    own = has_processor_config(checkpoint)
    pixels = image_processor(checkpoint).most_pixels if own else published_pixels
    return vit.footprint(parameters, pixels, vit.out_hidden_size)
