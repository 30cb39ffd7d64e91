"""What omnipipe reads of a DeepSeek-VL2 checkpoint's configs.

The published ones leave out whatever equals its class's default, so those defaults are here.
"""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.protocol.errors import broken_model, unsupported_model

IMAGE = "<image>"

Positive = Annotated[int, Meta(gt=0)]


class DeepseekVL2TextConfig(configs.TextConfig, frozen=True, kw_only=True):
    vocab_size: int = 102400
    max_position_embeddings: int = 2048
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 30
    tie_word_embeddings: bool = False

    num_attention_heads: Positive = 32
    num_key_value_heads: int | None = 32
    use_mla: bool = True
    q_lora_rank: int | None = 1536
    kv_lora_rank: int | None = 512
    qk_nope_head_dim: int = 128
    qk_rope_head_dim: int = 64
    v_head_dim: int = 128

    n_routed_experts: int | None = None
    n_shared_experts: int | None = None
    moe_intermediate_size: int = 1407
    first_k_dense_replace: int = 0
    moe_layer_freq: Positive = 1
    topk_method: str = "greedy"


class DeepseekVL2VisionConfig(Struct, frozen=True):
    image_size: Positive = 384
    patch_size: Positive = 16
    width: int = 1024
    layers: int = 24
    heads: int = 16
    mlp_ratio: float = 4


class Projector(Struct, frozen=True):
    projector_type: str = "downsample_mlp_gelu"
    downsample_ratio: Positive = 2


class DeepseekVL2Config(configs.Precision, frozen=True):
    language_config: DeepseekVL2TextConfig
    vision_config: DeepseekVL2VisionConfig
    projector_config: Projector = Projector()
    tile_tag: Literal["2D"] = "2D"
    global_view_pos: str = "head"

    @property
    def tile_lines(self) -> int:
        """A tile becomes a square of embeddings with this many on a side."""
        patches = self.vision_config.image_size // self.vision_config.patch_size
        return math.ceil(patches / self.projector_config.downsample_ratio)

    def num_embeddings(self, across: int, down: int) -> int:
        """The global view, a separator and the grid, with a newline after each of their lines."""
        lines = self.tile_lines
        return lines * (lines + 1) + 1 + down * lines * (across * lines + 1)


class DeepseekVL2ProcessorConfig(Struct, frozen=True):
    candidate_resolutions: Annotated[tuple[tuple[Positive, Positive], ...], Meta(min_length=1)]
    """Each is a width and a height."""
    image_mean: configs.Channels = (0.5, 0.5, 0.5)
    image_std: configs.Channels = (0.5, 0.5, 0.5)
    normalize: bool = True


class _AddedToken(Struct, frozen=True):
    id: int
    content: str


class _TokenizerFile(Struct, frozen=True):
    added_tokens: list[_AddedToken] = []


def model(checkpoint: Checkpoint) -> DeepseekVL2Config:
    config = checkpoint.read("config.json", DeepseekVL2Config)
    if (projector := config.projector_config.projector_type) != Projector().projector_type:
        raise unsupported_model(
            f"{checkpoint.name} has DeepSeek-VL2's model_type but a {projector!r} projector, as "
            "DeepSeek-OCR does; only DeepSeek-VL2 is supported"
        )
    return config


def processor(checkpoint: Checkpoint) -> DeepseekVL2ProcessorConfig:
    settings = checkpoint.read("processor_config.json", DeepseekVL2ProcessorConfig)
    side = model(checkpoint).vision_config.image_size
    sizes = settings.candidate_resolutions
    if sizes[0] != (side, side) or any(width % side or height % side for width, height in sizes):
        raise broken_model(
            f"the candidate_resolutions in {checkpoint.folder / 'processor_config.json'} must be "
            f"whole tiles of the vision encoder's {side} pixels, beginning with a single one"
        )
    return settings


def image_token_id(checkpoint: Checkpoint) -> int:
    """No config has it."""
    for token in checkpoint.read("tokenizer.json", _TokenizerFile).added_tokens:
        if token.content == IMAGE:
            return token.id
    raise broken_model(f"{checkpoint.folder / 'tokenizer.json'} lacks the token {IMAGE}")


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    return configs.dimensions_of(config.language_config, config, "float32")
