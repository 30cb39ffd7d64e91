"""The sizes of Qwen3.5's parts, from its configs."""

from dataclasses import replace

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import Decoder, Shapes, StateFootprint, gated, under
from omnipipe.models.common.footprint.encoder import deepstack_encoder
from omnipipe.models.common.footprint.sections import Size, read_section
from omnipipe.models.qwen3_5.config import DENSE, MOE
from omnipipe.models.qwen3_vl.config import NAMES

# transformers' defaults. The MoE has no dense feed-forward layer, and so no intermediate_size.
_DEFAULTS = {
    DENSE: {"num_key_value_heads": 4},
    MOE: {"num_key_value_heads": 2, "intermediate_size": 1, "shared_expert_intermediate_size": 512},
}


class _Hybrid(Decoder, frozen=True):
    """Most layers are Gated DeltaNets, which have a recurrent state in the place of KV."""

    layer_types: list[str] | None = None
    full_attention_interval: Size = 4
    linear_conv_kernel_dim: Size = 4
    linear_key_head_dim: Size = 128
    linear_value_head_dim: Size = 128
    linear_num_key_heads: Size = 16
    linear_num_value_heads: Size = 32
    shared_expert_intermediate_size: int = 0
    mamba_ssm_dtype: str = "float32"

    @property
    def linear_layers(self) -> list[int]:
        if self.layer_types:
            return [n for n, kind in enumerate(self.layer_types) if kind == "linear_attention"]
        return [n for n in range(self.num_hidden_layers) if (n + 1) % self.full_attention_interval]

    @property
    def state(self) -> StateFootprint:
        layers = len(self.linear_layers)
        return StateFootprint(
            layers * self._values * self.linear_key_head_dim,
            layers * self._channels * (self.linear_conv_kernel_dim - 1),
            self.mamba_ssm_dtype,
        )

    def hybrid_tensors(self, tied: bool) -> Shapes:
        replaced = tuple(f"layers.{n}.self_attn." for n in self.linear_layers)
        plain = self.tensors(tied=tied, qk_norm=True)
        shapes = {name: shape for name, shape in plain.items() if not name.startswith(replaced)}
        for n in self.linear_layers:
            shapes |= under(f"layers.{n}.linear_attn.", self._delta_net())
        return shapes

    @property
    def _values(self) -> int:
        return self.linear_num_value_heads * self.linear_value_head_dim

    @property
    def _channels(self) -> int:
        """Queries, keys and values, which pass through the convolution together."""
        return 2 * self.linear_num_key_heads * self.linear_key_head_dim + self._values

    def _delta_net(self) -> Shapes:
        heads, hidden = self.linear_num_value_heads, self.hidden_size
        inputs = {"qkv": self._channels, "z": self._values, "a": heads, "b": heads}
        return {
            **{f"in_proj_{name}.weight": (width, hidden) for name, width in inputs.items()},
            "conv1d.weight": (self._channels, 1, self.linear_conv_kernel_dim),
            "A_log": (heads,),
            "dt_bias": (heads,),
            "norm.weight": (self.linear_value_head_dim,),
            "out_proj.weight": (hidden, self._values),
        }

    def _attention(self, qk_norm: bool, qkv_bias: bool) -> Shapes:
        """The queries' projection also gives a gate for the output."""
        return {
            name: (2 * shape[0], *shape[1:]) if "q_proj" in name else shape
            for name, shape in super()._attention(qk_norm, qkv_bias).items()
        }

    def _feed_forward(self, layer: int) -> Shapes:
        shapes = super()._feed_forward(layer)
        if self.experts:
            expert = gated(self.hidden_size, self.shared_expert_intermediate_size)
            shapes |= under("mlp.shared_expert.", expert)
            shapes["mlp.shared_expert_gate.weight"] = (1, self.hidden_size)
        return shapes


def footprint(checkpoint: Checkpoint) -> Footprint:
    whole = checkpoint.json("config.json")
    defaults = _DEFAULTS[whole["model_type"]]
    text = read_section(checkpoint, "text_config", _Hybrid, head_dim=256, **defaults)
    plain = text.footprint(NAMES.text, text.hybrid_tensors(whole.get("tie_word_embeddings", False)))
    attention_layers = text.num_hidden_layers - len(text.linear_layers)
    decoder = replace(
        plain,
        kv_values=2 * attention_layers * text.kv_heads * text.head_size,
        state=text.state,
        active_width=plain.active_width + text.shared_expert_intermediate_size,
        never_split=("shared_expert_gate",),
    )
    vision = deepstack_encoder(checkpoint, "vision_config", 4096**2, deepstack_visual_indexes=())
    return Footprint(decoder, vision)
