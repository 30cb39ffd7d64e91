"""M-RoPE at fractional positions. SGLang's own looks whole positions up in a table.

Positions pass through its scheduler as int64, to which it only ever adds whole numbers. So the
whole part keeps the low 32 bits, and the fraction rides above them.
"""

import torch
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.layers.rotary_embedding import MRotaryEmbedding
from torch import Tensor, nn

_WHOLE_BITS = 32
_STEPS = 2**24


def encode(positions: Tensor) -> Tensor:
    return positions.long() | (positions.frac() * _STEPS).long() << _WHOLE_BITS


def decode(encoded: Tensor) -> Tensor:
    whole: Tensor = encoded & (2**_WHOLE_BITS - 1)
    return whole.float() + (encoded >> _WHOLE_BITS).float() / _STEPS


class FractionalRotary(nn.Module):
    """The layers hand their positions to it untouched, so they are given a step's `turns`."""

    axes: Tensor
    frequencies: Tensor

    def __init__(self, whole: MRotaryEmbedding) -> None:
        super().__init__()
        if type(whole) is not MRotaryEmbedding or not whole.is_neox_style:
            raise ValueError("scaled RoPE needs --engine-args=--round-positions")
        exponents = torch.arange(0, whole.head_size, 2, dtype=torch.float32) / whole.head_size
        self.register_buffer("frequencies", 1 / whole.base**exponents, persistent=False)
        self.register_buffer("axes", whole.axis_map.long(), persistent=False)

    @classmethod
    def install(cls, model: nn.Module) -> "FractionalRotary":
        layers = [module for module in model.modules() if isinstance(module, RadixAttention)]
        rotary = cls(layers[0].rotary_emb)
        for layer in layers:
            layer.set_rope(rotary, allow_fused_kv_store=False)
        return rotary

    def turns(self, encoded: Tensor, dtype: torch.dtype) -> Tensor:
        """(3, tokens) to cosines and signed sines of (2, tokens, 1, head size), once a step."""
        angles = decode(encoded).T[:, None, self.axes] * self.frequencies
        cos, sin = angles.cos(), angles.sin()
        return torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)]).to(dtype)

    def forward(self, turns: Tensor, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        return _turned(query, turns), _turned(key, turns)


def _turned(flat: Tensor, turns: Tensor) -> Tensor:
    size = turns.shape[-1]
    heads = flat.reshape(len(flat), -1, size)
    return torch.addcmul(heads * turns[0], heads.roll(size // 2, -1), turns[1]).view(flat.shape)
