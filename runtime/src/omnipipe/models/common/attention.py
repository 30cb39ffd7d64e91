"""Our own attention inside transformers' layers, and the encoders' attention within windows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from omnipipe.models.common.device import upload

Attend = Callable[[Any, Tensor, Tensor, Tensor], Tensor]
"""Takes the attention module, and queries, keys and values of (batch, heads, tokens, size).

Returns (batch, tokens, heads, size).
"""


def delegate_attention(model: Any) -> None:
    """From now on the model's `forward` needs `attend=`, which all its layers call."""
    AttentionInterface.register("omnipipe", _delegate)
    model.config._attn_implementation = "omnipipe"


def _delegate(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *_: object, attend: Attend, **__: object
) -> tuple[Tensor, None]:
    return attend(module, query, key, value), None


def one_sequence(tokens: int) -> Tensor:
    """`cu_seqlens` that leave the windows to `attend`. On the host, as every layer reads them."""
    return torch.tensor([0, tokens])


def grouped_windows(lengths: Sequence[int]) -> Attend:
    """Attention within windows, as one call for each run of windows of equal length."""
    runs = [(len(list(run)), length) for length, run in itertools.groupby(lengths)]
    sizes = [count * length for count, length in runs]

    def attend(module: Any, *states: Tensor) -> Tensor:
        outputs = []
        for run, *parts in zip(runs, *(each[0].split(sizes, 1) for each in states), strict=True):
            query, key, value = (part.unflatten(1, run).transpose(0, 1) for part in parts)
            output = scaled_dot_product_attention(query, key, value, scale=module.scaling)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return (outputs[0] if len(outputs) == 1 else torch.cat(outputs))[None]

    return attend


def padded_windows(lengths: Sequence[int], device: torch.device) -> Attend:
    """Attention within short windows, as one call with each padded to the longest."""
    counts, offsets = torch.tensor(lengths)[:, None], torch.arange(max(lengths))
    real = offsets < counts
    # Padding repeats the window's last token, so a NaN in one window cannot reach another.
    padded = upload(counts.cumsum(0) - counts + offsets.minimum(counts - 1), device)
    unpadded = upload(real.flatten().nonzero()[:, 0], device)
    mask = upload(real, device)[:, None, None]

    def attend(module: Any, *states: Tensor) -> Tensor:
        query, key, value = (each[0].transpose(0, 1)[padded].transpose(1, 2) for each in states)
        output = scaled_dot_product_attention(query, key, value, mask, scale=module.scaling)
        return output.transpose(1, 2).flatten(0, 1)[unpadded][None]

    return attend
