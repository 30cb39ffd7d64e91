"""The sizes of Janus's parts, from its configs."""

from msgspec import structs

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import LLAMA, Decoder
from omnipipe.models.common.footprint.encoder import Vit, linear
from omnipipe.models.common.footprint.sections import Size, read_section
from omnipipe.models.janus.config import NAMES


class _Vision(Vit, frozen=True):
    hidden_size: Size = 1024
    num_hidden_layers: int = 24
    image_size: Size = 384
    mlp_ratio: float = 4
    projection_dim: Size = 2048
    depth: Size = 2
    """Of the aligner."""


def footprint(checkpoint: Checkpoint) -> Footprint:
    text = read_section(checkpoint, "text_config", Decoder, **LLAMA)
    vit = read_section(checkpoint, "vision_config", _Vision)
    vit = structs.replace(vit, intermediate_size=int(vit.hidden_size * vit.mlp_ratio))
    width = vit.projection_dim
    aligner = linear(vit.hidden_size, width) + (vit.depth - 1) * linear(width, width)
    return Footprint(
        text.footprint(NAMES.text, text.tensors(tied=text.tie_word_embeddings)),
        vit.footprint(vit.parameters + aligner, vit.patches, width),
    )
