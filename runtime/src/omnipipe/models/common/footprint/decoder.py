"""A language model's tensors and KV cache, and those of the Llama-like decoders in particular."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec import Struct

from omnipipe.models.common.footprint.sections import Size

Shapes = dict[str, tuple[int, ...]]

LLAMA = {
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
"""transformers' defaults."""


@dataclass(frozen=True)
class StateFootprint:
    """What linear attention keeps of one sequence, however long, over all layers and heads."""

    recurrent_values: int
    convolution_values: int
    """The last few inputs, in the model's own precision."""
    recurrent_dtype: str


@dataclass(frozen=True)
class DecoderFootprint:
    prefixes: tuple[str, ...]
    """What a checkpoint, or its list of unquantised modules, may put before `layers.0`."""
    shapes: Mapping[str, tuple[int, ...]]
    """Every tensor, by a name such as `layers.0.self_attn.q_proj.weight` or `lm_head.weight`."""
    heads: int
    kv_heads: int
    """The KV cache can be split over at most this many GPUs. Further ones hold copies."""
    kv_values: int
    """What one token adds to the KV cache, over all layers and heads."""
    active_width: int
    """The width of the feed-forward layers that one token passes through, all experts together."""
    active_experts: int = 1
    never_packed: tuple[str, ...] = ()
    """Parts of the names of tensors that SGLang holds unquantised, whatever the checkpoint has."""
    never_split: tuple[str, ...] = ()
    """Parts of the names of matrices that every GPU holds whole."""
    state: StateFootprint | None = None

    def splits_over(self, gpus: int) -> bool:
        """Whether tensor parallelism can give each of this many GPUs whole heads."""
        return self.heads % gpus == 0 and max(self.kv_heads, gpus) % min(self.kv_heads, gpus) == 0


def under(prefix: str, shapes: Shapes) -> Shapes:
    return {prefix + name: shape for name, shape in shapes.items()}


def gated(hidden: int, inner: int) -> Shapes:
    """A feed-forward layer with a gate."""
    wide = (inner, hidden)
    return {"gate_proj.weight": wide, "up_proj.weight": wide, "down_proj.weight": (hidden, inner)}


def projections(hidden: int, queries: int, keys: int) -> Shapes:
    """The matrices of an attention layer, by their modules' names."""
    inputs = {"q_proj": (queries, hidden), "k_proj": (keys, hidden), "v_proj": (keys, hidden)}
    return {**inputs, "o_proj": (hidden, queries)}


def routed(hidden: int, inner: int, experts: int) -> Shapes:
    """A router and its experts."""
    shapes: Shapes = {"gate.weight": (experts, hidden)}
    for index in range(experts):
        shapes |= under(f"experts.{index}.", gated(hidden, inner))
    return shapes


def stacked(vocab_size: int, hidden: int, layers: Iterable[Shapes]) -> Shapes:
    """A decoder without its head. Each layer gets its two usual norms."""
    norms = {f"{name}_layernorm.weight": (hidden,) for name in ("input", "post_attention")}
    shapes: Shapes = {"embed_tokens.weight": (vocab_size, hidden), "norm.weight": (hidden,)}
    for index, layer in enumerate(layers):
        shapes |= under(f"layers.{index}.", layer | norms)
    return shapes


class Decoder(Struct, frozen=True):
    """A text config, under transformers' names."""

    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    num_experts: int = 0
    num_local_experts: int = 0
    """What transformers calls `num_experts` when it saves a config again."""
    num_experts_per_tok: Size = 8
    moe_intermediate_size: int = 0
    decoder_sparse_step: Size = 1
    mlp_only_layers: list[int] | None = None

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def experts(self) -> int:
        return self.num_local_experts or self.num_experts

    def tensors(
        self, *, tied: bool, norms: int = 2, qk_norm: bool = False, qkv_bias: bool = False
    ) -> Shapes:
        """`norms` is how many a layer has, apart from those of its queries and keys."""
        shared = self._attention(qk_norm, qkv_bias)
        shared |= {f"norm{n}.weight": (self.hidden_size,) for n in range(2, norms)}
        layers = (shared | self._feed_forward(index) for index in range(self.num_hidden_layers))
        shapes = stacked(self.vocab_size, self.hidden_size, layers)
        return shapes if tied else shapes | {"lm_head.weight": shapes["embed_tokens.weight"]}

    def footprint(self, prefixes: tuple[str, ...], shapes: Shapes) -> DecoderFootprint:
        experts = self.num_experts_per_tok if self.experts else 1
        return DecoderFootprint(
            prefixes,
            shapes,
            self.num_attention_heads,
            self.kv_heads,
            kv_values=2 * self.num_hidden_layers * self.kv_heads * self.head_size,
            active_width=max(self.intermediate_size, experts * self.moe_intermediate_size),
            active_experts=experts,
        )

    def _attention(self, qk_norm: bool, qkv_bias: bool) -> Shapes:
        hidden, size = self.hidden_size, self.head_size
        queries, keys = self.num_attention_heads * size, self.kv_heads * size
        shapes: Shapes = {f"self_attn.{side}_norm.weight": (size,) for side in "qk" if qk_norm}
        for name, shape in projections(hidden, queries, keys).items():
            shapes[f"self_attn.{name}.weight"] = shape
            if self.attention_bias or (qkv_bias and name != "o_proj"):
                shapes[f"self_attn.{name}.bias"] = shape[:1]
        return shapes

    def _feed_forward(self, layer: int) -> Shapes:
        dense = (layer + 1) % self.decoder_sparse_step or layer in (self.mlp_only_layers or ())
        if dense or not self.experts:
            return under("mlp.", gated(self.hidden_size, self.intermediate_size))
        return under("mlp.", routed(self.hidden_size, self.moe_intermediate_size, self.experts))
