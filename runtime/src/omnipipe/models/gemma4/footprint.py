"""The sizes of Gemma 4's parts, from its configs. The defaults are transformers'."""

from dataclasses import replace

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import DecoderFootprint, Shapes, gated, under
from omnipipe.models.common.footprint.encoder import EncoderFootprint, LargestPicture, linear
from omnipipe.models.common.footprint.sections import Size, read_section
from omnipipe.models.gemma4 import config

_LARGEST_GRID = (28, 40)
"""1,120 embeddings, which any request may ask for."""


class _Heads(Struct, frozen=True):
    head_dim: Size | None = None
    num_key_value_heads: Size | None = None


class _Text(config.Gemma4TextConfig, frozen=True, kw_only=True):
    intermediate_size: Size = 9216
    num_attention_heads: Size = 8
    num_key_value_heads: Size = 4
    head_dim: Size = 256
    global_head_dim: Size = 512
    num_global_key_value_heads: Size | None = None
    per_layer_config: dict[str, _Heads] | None = None
    """What transformers saves in place of the two above."""
    layer_types: list[str] | None = None
    attention_k_eq_v: bool = False
    use_double_wide_mlp: bool = False
    vocab_size_per_layer_input: int = 262_144
    enable_moe_block: bool = False
    num_experts: int | None = None
    top_k_experts: int | None = None
    moe_intermediate_size: int | None = None

    def footprint(self, tied: bool) -> DecoderFootprint:
        layers, hidden = range(self.num_hidden_layers), self.hidden_size
        words = (self.vocab_size, hidden)
        shapes: Shapes = {"embed_tokens.weight": words, "norm.weight": (hidden,)}
        if not tied:
            shapes["lm_head.weight"] = words
        if size := self.hidden_size_per_layer_input:
            wide = len(layers) * size
            shapes["embed_tokens_per_layer.weight"] = (self.vocab_size_per_layer_input, wide)
            shapes["per_layer_model_projection.weight"] = (wide, hidden)
            shapes["per_layer_projection_norm.weight"] = (size,)
        for index in layers:
            shapes |= under(f"layers.{index}.", self._layer(index))
        heads = [self._heads(index) for index in layers]
        experts = (self.top_k_experts or 0) * self.enable_moe_block
        width = self._inner(layers[-1]) + experts * (self.moe_intermediate_size or 0)
        return DecoderFootprint(
            (*config.NAMES.text, "model"),
            shapes,
            self.num_attention_heads,
            min(count for count, _ in heads),
            # SGLang sets KV aside for the layers that share another's too.
            kv_values=sum(2 * count * size for count, size in heads),
            active_width=width + len(layers) * self.hidden_size_per_layer_input,
            active_experts=experts or 1,
            never_packed=("per_layer_model_projection", "per_layer_projection_norm"),
            never_split=("embed_tokens", "per_layer_", "router"),
        )

    def _is_full(self, index: int) -> bool:
        if index == self.num_hidden_layers - 1:
            return True
        types = self.layer_types
        return types[index : index + 1] == ["full_attention"] if types else index % 6 == 5

    def _is_shared(self, index: int) -> bool:
        return index >= self.num_hidden_layers - self.num_kv_shared_layers

    def _heads(self, index: int) -> tuple[int, int]:
        """The number of KV heads, and their size."""
        own = _Heads()
        if self._is_full(index) and self.per_layer_config is not None:
            own = next(iter(self.per_layer_config.values()), own)
        elif self._is_full(index):
            count = self.num_global_key_value_heads if self.attention_k_eq_v else None
            own = _Heads(self.global_head_dim, count)
        return own.num_key_value_heads or self.num_key_value_heads, own.head_dim or self.head_dim

    def _inner(self, index: int) -> int:
        return self.intermediate_size * (1 + (self.use_double_wide_mlp and self._is_shared(index)))

    def _layer(self, index: int) -> Shapes:
        hidden, (count, size) = self.hidden_size, self._heads(index)
        queries, keys = (self.num_attention_heads * size, hidden), (count * size, hidden)
        attention: Shapes = {"q_proj": queries, "q_norm": (size,), "o_proj": queries[::-1]}
        if not self._is_shared(index):
            attention |= {"k_proj": keys, "k_norm": (size,)}
            if not (self.attention_k_eq_v and self._is_full(index)):
                attention["v_proj"] = keys
        shapes = {f"self_attn.{name}": shape for name, shape in attention.items()}
        mlps = under("mlp.", gated(hidden, self._inner(index)))
        norms = 4
        if own := self.hidden_size_per_layer_input:
            shapes |= {"per_layer_input_gate": (own, hidden), "per_layer_projection": (hidden, own)}
            norms += 1
        if self.enable_moe_block:
            experts = self.num_experts or 0
            shapes |= {"router.proj": (experts, hidden), "router.scales": (hidden + experts,)}
            for expert in range(experts):
                mlps |= under(f"experts.{expert}.", gated(hidden, self.moe_intermediate_size or 0))
            norms += 3
        shapes |= {f"norm{n}": (hidden,) for n in range(norms)}
        return mlps | {f"{name}.weight": shape for name, shape in shapes.items()}


class _Vision(config.Gemma4VisionConfig, frozen=True):
    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_hidden_layers: Size = 16
    num_attention_heads: Size = 12
    num_key_value_heads: Size = 12
    head_dim: Size = 64
    position_embedding_size: Size = 10_240

    def parameters(self, width: int) -> int:
        hidden, heads = self.hidden_size, self.num_attention_heads + self.num_key_value_heads
        layer = 2 * (heads * hidden + 1) * self.head_dim + (3 * self.intermediate_size + 4) * hidden
        inputs = 3 * self.patch_size**2 + 2 * self.position_embedding_size
        return (inputs + width) * hidden + self.num_hidden_layers * layer

    @property
    def values(self) -> int:
        """The peak is in a feed-forward layer. The pixels are held in float32 throughout."""
        layer = 3 * self.intermediate_size + 6 * self.hidden_size
        return self.pooling_kernel_size**2 * (layer + 2 * 3 * self.patch_size**2)


class _Audio(Struct, frozen=True):
    hidden_size: Size = 1024
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 8
    subsampling_conv_channels: tuple[Size, Size] = (128, 32)
    conv_kernel_size: Size = 5
    output_proj_dims: Size = 1536

    def parameters(self, width: int) -> int:
        hidden, (first, second) = self.hidden_size, self.subsampling_conv_channels
        convolutions = 10 * first + (9 * first + 1) * second + first // 4 * second * hidden
        # Two feed-forward layers of 8, attention of 5 and a convolution of 3; and nine norms.
        layer = (24 * hidden + self.conv_kernel_size + 9) * hidden
        layer += hidden // self.num_attention_heads
        head = linear(hidden, self.output_proj_dims) + self.output_proj_dims * width
        return convolutions + self.num_hidden_layers * layer + head

    @property
    def values(self) -> int:
        """The peak is three copies of the first convolution's output, or else in attention."""
        first = self.subsampling_conv_channels[0]
        return max(4 * first * first, 32 * self.hidden_size)


class _UnifiedVision(config.Gemma4VisionConfig, frozen=True):
    mm_embed_dim: Size = 3840
    mm_posemb_size: Size = 1120
    output_proj_dims: Size = 3840

    def parameters(self, width: int) -> int:
        pixels, hidden = 3 * self.merged_patch_size**2, self.mm_embed_dim
        embedder = 2 * pixels + linear(pixels, hidden) + (2 * self.mm_posemb_size + 4) * hidden
        return embedder + self.output_proj_dims * width

    @property
    def values(self) -> int:
        """Up to three copies of the pixels, two of them in float32."""
        return 5 * 3 * self.merged_patch_size**2 + 4 * self.mm_embed_dim


def footprint(checkpoint: Checkpoint) -> Footprint:
    model = config.model(checkpoint)
    text = read_section(checkpoint, "text_config", _Text, **config.text_defaults(checkpoint))
    tied = checkpoint.json("config.json").get("tie_word_embeddings", True)
    return Footprint(text.footprint(tied), _encoders(checkpoint, model, text.hidden_size))


def _encoders(checkpoint: Checkpoint, model: config.Gemma4Config, width: int) -> EncoderFootprint:
    vision: _Vision | _UnifiedVision = (
        read_section(checkpoint, "vision_config", _UnifiedVision)
        if model.unified
        else read_section(checkpoint, "vision_config", _Vision)
    )
    (down, across), side = _LARGEST_GRID, vision.merged_patch_size
    picture = LargestPicture((1, down * side, across * side, 3), down * across)
    seeing = EncoderFootprint(vision.parameters(width), vision.values, picture)
    if not model.audio_config:
        return seeing
    if model.unified:
        samples = model.audio_config.audio_embed_dim
        parameters, values = samples * width, 8 * samples + 2 * width
    else:
        audio = read_section(checkpoint, "audio_config", _Audio)
        parameters, values = audio.parameters(width), audio.values
    return replace(seeing, parameters=seeing.parameters + parameters, audio_values=values)
