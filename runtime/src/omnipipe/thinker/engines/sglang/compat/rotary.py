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


class FractionalRotary:
    """Gives SGLang's rotary embedding a new table for each step, with a row for each token.

    Each layer then runs SGLang's one fused kernel, as it does for whole positions.
    """

    def __init__(self, model: nn.Module) -> None:
        layers = (module for module in model.modules() if isinstance(module, RadixAttention))
        (rotary,) = {layer.rotary_emb for layer in layers}
        if type(rotary) is not MRotaryEmbedding or rotary.rotary_dim != rotary.head_size:
            raise ValueError("scaled RoPE needs --engine-args=--round-positions")
        self._rotary = rotary
        self._axes = rotary.axis_map.long()
        steps = torch.arange(0, rotary.head_size, 2, dtype=torch.float32, device=self._axes.device)
        self._frequencies = 1 / rotary.base ** (steps / rotary.head_size)

    def prepare(self, encoded: Tensor, dtype: torch.dtype) -> Tensor:
        """Sets the table for positions of (3, tokens), and returns those that look it up."""
        angles = decode(encoded).T[:, self._axes] * self._frequencies
        self._rotary.cos_sin_cache = torch.cat([angles.cos(), angles.sin()], -1).to(dtype)
        return torch.arange(encoded.shape[1], device=encoded.device).repeat(3, 1)
