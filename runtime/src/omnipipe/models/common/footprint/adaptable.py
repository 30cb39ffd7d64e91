"""The matrices of a language model that a LoRA adapter may change. Both engines take the same."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from omnipipe.models.common.footprint.decoder import DecoderFootprint

# By the name of SGLang's layer: what owns it in a checkpoint, and the matrix in each of its slices.
_FUSED = {
    "qkv_proj": ("self_attn", ("q_proj", "k_proj", "v_proj")),
    "o_proj": ("self_attn", ("o_proj",)),
    "in_proj_qkvz": ("linear_attn", ("in_proj_qkv", "in_proj_qkv", "in_proj_qkv", "in_proj_z")),
    "in_proj_ba": ("linear_attn", ("in_proj_b", "in_proj_a")),
    "out_proj": ("linear_attn", ("out_proj",)),
    "gate_up_proj": ("mlp", ("gate_proj", "up_proj")),
    "down_proj": ("mlp", ("down_proj",)),
}
_LATENT = "self_attn.kv_b_proj.weight"
"""A layer with latent attention has it, and SGLang then has no `qkv_proj`."""
_LAYER = re.compile(r"layers\.(\d+)\.")


@dataclass(frozen=True)
class FusedLayer:
    """Matrices that read the same input, and that SGLang holds as one."""

    layer: int
    name: str
    slices: tuple[str, ...]
    """The matrix that gives each slice of the output. The checkpoint may lack some."""


@dataclass(frozen=True)
class Adaptable:
    shapes: Mapping[str, tuple[int, ...]]
    """Outputs and inputs, by a name such as `layers.0.self_attn.q_proj`."""
    fused: tuple[FusedLayer, ...]

    @classmethod
    def of(cls, decoder: DecoderFootprint) -> "Adaptable":
        """With experts, only attention: a slot for Qwen3-Omni's would take 6 GiB at rank 64."""
        has_experts = any(".experts." in name for name in decoder.shapes)
        layers = {int(found[1]) for found in map(_LAYER.match, decoder.shapes) if found}
        shapes: dict[str, tuple[int, ...]] = {}
        fused = []
        for layer in sorted(layers):
            for name, (owner, parts) in _FUSED.items():
                slices = [f"layers.{layer}.{owner}.{part}" for part in parts]
                found = {s: shape for s in slices if (shape := decoder.shapes.get(f"{s}.weight"))}
                if not found or (has_experts and owner == "mlp"):
                    continue
                if name == "qkv_proj" and f"layers.{layer}.{_LATENT}" in decoder.shapes:
                    continue
                if name == "qkv_proj" and slices[2] not in found:
                    slices[2] = slices[1]  # such a layer makes its values with its keys' matrix
                shapes |= found
                fused.append(FusedLayer(layer, name, tuple(slices)))
        return cls(shapes, tuple(fused))

    @property
    def kinds(self) -> list[str]:
        """Such as `self_attn.q_proj`."""
        return list(dict.fromkeys(_LAYER.sub("", name) for name in self.shapes))

    def values(self, rank: int, gpus: int) -> int:
        """The size of one adapter that changes them all, on each GPU."""
        total = 0
        for each in self.fused:
            shapes = [self.shapes[name] for name in set(each.slices) if name in self.shapes]
            inputs, outputs = len(each.slices) * shapes[0][1], sum(rows for rows, _ in shapes)
            # Tensor parallelism splits the outputs of a fused layer, and the inputs of any other.
            total += inputs + outputs // gpus if each.slices[1:] else inputs // gpus + outputs
        return total * rank
