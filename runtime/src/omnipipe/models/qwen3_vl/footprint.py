"""The sizes of Qwen3-VL's parts, from its configs."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import Decoder
from omnipipe.models.common.footprint.encoder import deepstack_encoder
from omnipipe.models.common.footprint.sections import read_section
from omnipipe.models.qwen3_vl.config import NAMES


def footprint(checkpoint: Checkpoint) -> Footprint:
    text = read_section(checkpoint, "text_config", Decoder, head_dim=128)
    tied = checkpoint.json("config.json").get("tie_word_embeddings", False)
    return Footprint(
        text.footprint(NAMES.text, text.tensors(tied=tied, qk_norm=True)),
        deepstack_encoder(checkpoint, "vision_config", 4096 * 4096),
    )
