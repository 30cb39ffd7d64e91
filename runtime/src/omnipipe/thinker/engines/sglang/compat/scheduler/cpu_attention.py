"""Attention to cached tokens on the CPU, where SGLang's `torch_native` back end is slow.

After a cached prefix it pads the queries to the whole sequence, so a hit costs as much attention as
a miss. In a decode step it spends longer gathering the keys and values than attending to them.
"""

from typing import Any

import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_BLOCK_TOKENS = 256
"""Queries in one call, which bounds the size of its mask."""
_sglang_extend = TorchNativeAttnBackend._run_sdpa_forward_extend
_sglang_decode = TorchNativeAttnBackend._run_sdpa_forward_decode


def install() -> None:
    TorchNativeAttnBackend._run_sdpa_forward_extend = _extend
    TorchNativeAttnBackend._run_sdpa_forward_decode = _decode


def _extend(backend: TorchNativeAttnBackend, *arguments: Any, **options: Any) -> Any:
    *batch, prefixes, counts, encoder_lengths = arguments
    is_plain = options["causal"] and options["sliding_window_size"] is None
    if not is_plain or encoder_lengths is not None or not prefixes.any():
        return _sglang_extend(backend, *arguments, **options)
    return _attend_each(batch, counts.tolist(), options["scaling"])


def _decode(backend: TorchNativeAttnBackend, *arguments: Any, **options: Any) -> Any:
    *batch, encoder_lengths = arguments
    if options["sliding_window_size"] is not None or encoder_lengths is not None:
        return _sglang_decode(backend, *arguments, **options)
    return _attend_each(batch, 1, options["scaling"])


def _attend_each(batch: list[Tensor], counts: list[int] | int, scale: float | None) -> Tensor:
    """`counts` has each sequence's number of queries, or the one number that all have."""
    query, output, keys, values, pages, rows, lengths = batch
    for row, length, own_query, own_output in zip(
        rows.tolist(), lengths.tolist(), query.split(counts), output.split(counts), strict=True
    ):
        places = pages[row, :length]
        key, value = (each.index_select(0, places).to(query.dtype) for each in (keys, values))
        own_output.copy_(attend(own_query, key, value, scale))
    return output


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Causal attention of a sequence's last tokens. All are of (tokens, heads, head size)."""
    if len(query) == 1:
        # It sees every token, so the query heads of a KV head can stand as its queries.
        heads = query.unflatten(1, (key.shape[1], -1))
        keys, values = key.transpose(0, 1)[None], value.transpose(0, 1)[None]
        return scaled_dot_product_attention(heads, keys, values, scale=scale).flatten(1, 2)
    start, outputs = len(key) - len(query), []
    for block in query.split(_BLOCK_TOKENS):
        stop = start + len(block)
        own, keys, values = (each.transpose(0, 1)[None] for each in (block, key, value))
        output = scaled_dot_product_attention(
            own,
            keys[:, :, :stop],
            values[:, :, :stop],
            attn_mask=query.new_full((len(block), stop), -torch.inf).triu_(start + 1),
            scale=scale,
            enable_gqa=True,
        )
        outputs.append(output[0].transpose(0, 1))
        start = stop
    return torch.cat(outputs)
