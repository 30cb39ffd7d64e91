"""The sizes of Gemma 3's parts, from its configs."""

from dataclasses import replace

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import Decoder
from omnipipe.models.common.footprint.encoder import Vit, linear
from omnipipe.models.common.footprint.sections import read_section
from omnipipe.models.common.weights.naming import LLAVA_STYLE
from omnipipe.models.gemma3 import config

_DEFAULTS = {
    "vocab_size": 262_208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
}


def footprint(checkpoint: Checkpoint) -> Footprint:
    text = read_section(checkpoint, "text_config", Decoder, **_DEFAULTS)
    tied = checkpoint.json("config.json").get("tie_word_embeddings", True)
    # Its prefill is not chunked, and SGLang then keeps the sliding layers' KV in full too.
    decoder = text.footprint(LLAVA_STYLE.text, text.tensors(tied=tied, norms=4, qk_norm=True))
    vit = read_section(checkpoint, "vision_config", Vit)
    parameters = vit.parameters + linear(text.hidden_size, vit.hidden_size)
    return Footprint(
        replace(decoder, never_split=("embed_tokens",)),
        vit.footprint(parameters, config.model(checkpoint).mm_tokens_per_image, vit.hidden_size),
    )
