"""The sizes of DeepSeek-VL2's parts, from its configs."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import DecoderFootprint
from omnipipe.models.common.footprint.encoder import EncoderFootprint, Vit, linear
from omnipipe.models.common.footprint.sections import Size, read_section
from omnipipe.models.deepseek_vl2 import config, language_model


class _ProjectorSizes(config.Projector, frozen=True):
    input_dim: Size = 1152
    n_embed: Size = 2048
    depth: Size = 2
    mlp_ratio: Size = 1


class _Routing(Struct, frozen=True):
    num_experts_per_tok: int | None = None


def footprint(checkpoint: Checkpoint) -> Footprint:
    return Footprint(_decoder(checkpoint), _encoder(checkpoint))


def _decoder(checkpoint: Checkpoint) -> DecoderFootprint:
    text = config.model(checkpoint).language_config
    heads, prefix = text.num_attention_heads, language_model.PREFIX
    if text.use_mla:  # one latent vector, which every GPU holds
        kv_heads, kv_values = 1, (text.kv_lora_rank or 0) + text.qk_rope_head_dim
    else:
        kv_heads = text.num_key_value_heads or heads
        kv_values = 2 * kv_heads * (text.hidden_size // heads)
    routed = read_section(checkpoint, "language_config", _Routing).num_experts_per_tok
    experts = (routed or 1) + (text.n_shared_experts or 0)
    shapes = language_model.shapes(checkpoint)
    return DecoderFootprint(
        (f"{prefix}model",),
        {name.removeprefix(prefix).removeprefix("model."): shapes[name] for name in shapes},
        heads,
        kv_heads,
        kv_values * text.num_hidden_layers,
        active_width=max(text.intermediate_size, experts * text.moe_intermediate_size),
        active_experts=experts,
        never_packed=("kv_b_proj",) if text.use_mla else (".experts.",),
        never_split=("q_a_proj", "kv_a_proj"),
    )


def _encoder(checkpoint: Checkpoint) -> EncoderFootprint:
    model = config.model(checkpoint)
    vision, side = model.vision_config, model.vision_config.image_size
    inner = int(vision.width * vision.mlp_ratio)
    vit = Vit(vision.width, inner, vision.layers, side, vision.patch_size)
    projector = read_section(checkpoint, "projector_config", _ProjectorSizes)
    width, wide = projector.n_embed, projector.n_embed * projector.mlp_ratio
    parameters = linear(projector.input_dim * projector.downsample_ratio**2, wide)
    parameters += max(projector.depth - 2, 0) * linear(wide, wide) + linear(wide, width)
    parameters += vit.parameters + 2 * width  # with the newline and the views' separator
    pixels = max(w * h for w, h in config.processor(checkpoint).candidate_resolutions)
    return vit.footprint(parameters, model.tile_lines**2, vision.width, 1 + pixels // side**2)
