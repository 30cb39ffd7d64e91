"""The tensors of MOSS-VL's language model. transformers has no module to list them from."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint.decoder import Shapes, gated, under
from omnipipe.models.moss_vl import config

TEXT = "model.language_model."
HEAD = "lm_head."


def shapes(checkpoint: Checkpoint) -> Shapes:
    text = config.model(checkpoint).text_config
    embedding = (text.vocab_size, text.hidden_size)
    found: Shapes = {
        f"{TEXT}embed_tokens.weight": embedding,
        f"{TEXT}norm.weight": (text.hidden_size,),
        f"{HEAD}weight": embedding,
    }
    for index in range(text.num_hidden_layers):
        layer = _layer(text, crosses=index in text.cross_attention_layers)
        found |= under(f"{TEXT}layers.{index}.", layer)
    return found


def _layer(text: config.MossVLTextConfig, *, crosses: bool) -> Shapes:
    hidden, inner = text.hidden_size, text.intermediate_size
    queries = text.num_attention_heads * text.head_dim
    keys = text.num_key_value_heads * text.head_dim
    attention = "cross_attn" if crosses else "self_attn"
    found: Shapes = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        **under("mlp.", gated(hidden, inner)),
        f"{attention}.q_norm.weight": (text.head_dim,),
        f"{attention}.k_norm.weight": (text.head_dim,),
    }
    sides = {"q": (queries, hidden), "k": (keys, hidden), "v": (keys, hidden)}
    for name, shape in (sides | {"o": (hidden, queries)}).items():
        found[f"{attention}.{name}_proj.weight"] = shape
        if text.attention_bias:
            found[f"{attention}.{name}_proj.bias"] = shape[:1]
    if crosses:
        found |= {"cross_attn_attn_gate": (1,), "cross_attn_mlp_gate": (1,)}
    return found
