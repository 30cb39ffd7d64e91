"""The tensors that SGLang's DeepSeek language models need. transformers has no such model."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint.decoder import (
    Shapes,
    gated,
    projections,
    routed,
    stacked,
    under,
)
from omnipipe.models.deepseek_vl2 import config

PREFIX = "language."


def shapes(checkpoint: Checkpoint) -> Shapes:
    text = config.model(checkpoint).language_config
    modules = _latent_attention(text) if text.use_mla else _attention(text)
    attention = {f"self_attn.{name}.weight": shape for name, shape in modules.items()}
    indices = range(text.num_hidden_layers)
    layers = (attention | under("mlp.", _feed_forward(text, index)) for index in indices)
    found = under("model.", stacked(text.vocab_size, text.hidden_size, layers))
    if not (text.use_mla and text.tie_word_embeddings):  # only the model with MLA ties them
        found["lm_head.weight"] = (text.vocab_size, text.hidden_size)
    return under(PREFIX, found)


def _attention(text: config.DeepseekVL2TextConfig) -> Shapes:
    hidden, heads = text.hidden_size, text.num_attention_heads
    return projections(hidden, hidden, hidden // heads * (text.num_key_value_heads or heads))


def _latent_attention(text: config.DeepseekVL2TextConfig) -> Shapes:
    hidden, heads, latent = text.hidden_size, text.num_attention_heads, text.kv_lora_rank or 0
    found: Shapes = {
        "kv_a_proj_with_mqa": (latent + text.qk_rope_head_dim, hidden),
        "kv_a_layernorm": (latent,),
        "kv_b_proj": (heads * (text.qk_nope_head_dim + text.v_head_dim), latent),
        "o_proj": (hidden, heads * text.v_head_dim),
    }
    queries = heads * (text.qk_nope_head_dim + text.qk_rope_head_dim)
    if (rank := text.q_lora_rank) is None:
        return found | {"q_proj": (queries, hidden)}
    low_rank: Shapes = {"q_a_proj": (rank, hidden), "q_b_proj": (queries, rank)}
    return found | low_rank | {"q_a_layernorm": (rank,)}


def _feed_forward(text: config.DeepseekVL2TextConfig, layer: int) -> Shapes:
    hidden, experts, inner = text.hidden_size, text.n_routed_experts, text.moe_intermediate_size
    if not experts or layer < text.first_k_dense_replace or layer % text.moe_layer_freq:
        return gated(hidden, text.intermediate_size)
    found = routed(hidden, inner, experts)
    if text.topk_method == "noaux_tc":
        found["gate.e_score_correction_bias"] = (experts,)
    if text.n_shared_experts:
        found |= under("shared_experts.", gated(hidden, inner * text.n_shared_experts))
    return found
