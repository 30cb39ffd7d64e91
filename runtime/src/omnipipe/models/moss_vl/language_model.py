"""The tensors of MOSS-VL's language model. transformers has no module to list them from."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint.decoder import Decoder, Shapes, under
from omnipipe.models.common.footprint.sections import read_section
from omnipipe.models.moss_vl import config

TEXT = "model.language_model."
HEAD = "lm_head."


def shapes(checkpoint: Checkpoint) -> Shapes:
    """Qwen3's, except that some layers have gated cross-attention in place of self-attention."""
    plain = read_section(checkpoint, "text_config", Decoder).tensors(tied=True, qk_norm=True)
    for index in config.model(checkpoint).text_config.cross_attention_layers:
        own, crossing = f"layers.{index}.self_attn", f"layers.{index}.cross_attn"
        plain = {name.replace(own, crossing): shape for name, shape in plain.items()}
        plain |= {f"{crossing}_attn_gate": (1,), f"{crossing}_mlp_gate": (1,)}
    return under(TEXT, plain) | {f"{HEAD}weight": plain["embed_tokens.weight"]}
