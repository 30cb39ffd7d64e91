"""The sizes of Janus's parts, from its configs."""

from msgspec import structs

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import LLAMA, Decoder
from omnipipe.models.common.footprint.encoder import linear
from omnipipe.models.common.footprint.sections import read_section
from omnipipe.models.janus.config import NAMES, model


def footprint(checkpoint: Checkpoint) -> Footprint:
    text = read_section(checkpoint, "text_config", Decoder, **LLAMA)
    vit = model(checkpoint).vision_config
    vit = structs.replace(vit, intermediate_size=int(vit.hidden_size * vit.mlp_ratio))
    width = vit.projection_dim
    aligner = linear(vit.hidden_size, width) + (vit.depth - 1) * linear(width, width)
    return Footprint(
        text.footprint(NAMES.text, text.tensors(tied=text.tie_word_embeddings)),
        vit.footprint(vit.parameters + aligner, vit.patches, width),
    )
