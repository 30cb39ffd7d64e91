"""The sizes of SmolVLM's parts, from its configs."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import LLAMA, Decoder
from omnipipe.models.common.footprint.encoder import Vit
from omnipipe.models.common.footprint.sections import read_section
from omnipipe.models.smolvlm import config


def footprint(checkpoint: Checkpoint) -> Footprint:
    model = config.model(checkpoint)
    text = read_section(checkpoint, "text_config", Decoder, **LLAMA)
    tied = checkpoint.json("config.json").get("tie_word_embeddings", False)
    vit = read_section(checkpoint, "vision_config", Vit, hidden_size=1152)
    connector = vit.hidden_size * model.scale_factor**2 * text.hidden_size
    return Footprint(
        text.footprint(config.NAMES.text, text.tensors(tied=tied)),
        vit.footprint(vit.parameters + connector, model.tile_embeddings, vit.hidden_size),
    )
