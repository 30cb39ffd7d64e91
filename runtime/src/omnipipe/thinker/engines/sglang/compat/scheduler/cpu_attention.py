"""Attention after a cached prefix on the CPU, at a cost that is linear in the prefix.

SGLang's `torch_native` back end pads the queries to the whole sequence, so a prefix hit costs as
much attention as a miss.
"""

from typing import Any

import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_BLOCK_TOKENS = 256
"""Queries in one call, which bounds the size of its mask."""
_padded = TorchNativeAttnBackend._run_sdpa_forward_extend


def install() -> None:
    TorchNativeAttnBackend._run_sdpa_forward_extend = _extend


def _extend(backend: TorchNativeAttnBackend, *arguments: Any, **options: Any) -> Any:
    query, output, keys, values, pages, rows, lengths, prefixes, counts, encoder_lengths = arguments
    is_plain = options["causal"] and options["sliding_window_size"] is None
    if not is_plain or encoder_lengths is not None or not prefixes.any():
        return _padded(backend, *arguments, **options)
    counts = counts.tolist()
    for row, length, own_query, own_output in zip(
        rows.tolist(), lengths.tolist(), query.split(counts), output.split(counts), strict=True
    ):
        places = pages[row, :length]
        key, value = (each.index_select(0, places).to(query.dtype) for each in (keys, values))
        own_output.copy_(attend(own_query, key, value, options["scaling"]))
    return output


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Causal attention of a sequence's last tokens. All are of (tokens, heads, head size)."""
    start, outputs = len(key) - len(query), []
    for block in query.split(_BLOCK_TOKENS):
        stop = start + len(block)
        own, keys, values = (each.transpose(0, 1)[None] for each in (block, key, value))
        output = scaled_dot_product_attention(
            own,
            keys[:, :, :stop],
            values[:, :, :stop],
            attn_mask=torch.ones(len(block), stop, dtype=torch.bool, device=key.device).tril(start),
            scale=scale,
            enable_gqa=True,
        )
        outputs.append(output[0].transpose(0, 1))
        start = stop
    return torch.cat(outputs)
