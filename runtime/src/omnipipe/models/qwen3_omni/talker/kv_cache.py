"""The talker's paged KV cache, and attention that reads only the pages in use."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from omnipipe.models.common.attention import Attend
from omnipipe.models.common.device import upload
from omnipipe.models.qwen3_omni.talker.graphs import padded, round_up
from omnipipe.models.qwen3_omni.talker.memory import PAGE_TOKENS, num_pages
from omnipipe.models.qwen3_omni.talker.pages import PageList, PagePool

_MASKED = torch.finfo(torch.float32).min
"""Unlike minus infinity, this gives no NaN where everything is masked."""


class PagedKVCache:
    """Page 0 is spare: a batch's padding reads and writes it."""

    def __init__(self, model: Any, tokens: int) -> None:
        pages, config = num_pages(tokens), model.config
        page = (PAGE_TOKENS, model.layers[0].self_attn.head_dim)
        self._kv: Tensor = model.norm.weight.new_empty(
            len(model.layers), 2, config.num_key_value_heads, pages, *page
        )
        self.pool = PagePool(range(1, pages))
        self.clear(PageList([0]))
        self.table_sizes = [pages, *(2**n for n in range((pages - 1).bit_length() - 1, 1, -1))]
        """The lengths that a page table is padded to, largest first."""

    def clear(self, owned: PageList) -> None:
        """Zero its unused pages. A masked token has a weight of zero, so it must not be a NaN."""
        unused = torch.tensor(owned.pages[len(owned.used) :])
        self._kv.index_fill_(3, upload(unused, self._kv.device), 0)

    def prefill_attention(self, owners: Sequence[PageList], counts: Sequence[int]) -> Attend:
        """Causal attention for a flat batch that appends `counts[i]` tokens to `owners[i]`."""
        device, places, pages, masks = self._kv.device, [], [], []
        for owned, count in zip(owners, counts, strict=True):
            places += owned.append(count)
            pages.append(upload(torch.tensor(owned.used), device))
            mask = self._kv.new_full((count, len(owned.used) * PAGE_TOKENS), -torch.inf)
            masks.append(mask.triu_(owned.tokens - count + 1))
        addresses = upload(torch.tensor(places), device)

        def attend(module: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            cached = self._write(module.layer_idx, addresses, key[0], value[0])
            if module.layer_idx == len(self._kv) - 1:
                return query.transpose(1, 2)  # a prefill is for its KV; nothing reads its output
            # KV heads stand as the batch, so that their query heads share them without a copy.
            queries = query[0].unflatten(0, (key.shape[1], -1)).split(list(counts), 2)
            outputs = []
            for own, used, mask in zip(queries, pages, masks, strict=True):
                states = cached.index_select(2, used).flatten(2, 3)[:, :, None]
                keys, values = states.expand(-1, -1, own.shape[1], -1, -1)
                outputs.append(
                    scaled_dot_product_attention(own, keys, values, mask, scale=module.scaling)
                )
            return torch.cat(outputs, 2).flatten(0, 1).transpose(0, 1)[None]

        return attend

    def append_one(self, owners: Sequence[PageList], batch: int) -> tuple[Tensor, Tensor]:
        """Add a token to each. Returns the arguments of `decode_attention`, on the host."""
        addresses = [owned.append(1)[0] for owned in owners]
        table = [
            (page, row, owned.tokens - index * PAGE_TOKENS)
            for row, owned in enumerate(owners)
            for index, page in enumerate(owned.used)
        ]
        table = padded(table, round_up(max(len(table), batch), self.table_sizes), (0, 0, 0))
        return torch.tensor(padded(addresses, batch, 0)), torch.tensor(table).T.contiguous()

    def decode_attention(self, addresses: Tensor, table: Tensor) -> Attend:
        """Attention for one new token in each row of a batch.

        `table` has a column for each page in use: its number, its row and its count of tokens.
        Each page is attended to by itself, and a row's results are then combined by each page's
        share of the softmax. The work so follows the sum of the rows' lengths, not the longest.
        """
        pages, rows, counts = table
        unfilled = torch.arange(PAGE_TOKENS, device=table.device) >= counts[:, None, None]
        foreign = rows != torch.arange(len(addresses), device=table.device)[:, None]

        def attend(module: Any, *states: Tensor) -> Tensor:
            query, key, value = (each[:, :, 0].transpose(0, 1) for each in states)
            keys, values = self._write(module.layer_idx, addresses, key, value)
            # Each is (KV heads, pages, query heads of a KV head, ...) until the pages are combined.
            queries = (query * module.scaling).unflatten(0, (len(key), -1)).transpose(1, 2)
            scores = queries.index_select(1, rows) @ keys.index_select(1, pages).mT
            scores = scores.float().masked_fill_(unfilled, _MASKED)
            partial = scores.softmax(-1).to(values.dtype) @ values.index_select(1, pages)
            shares = torch.where(foreign, _MASKED, scores.logsumexp(-1).mT[:, :, None]).softmax(-1)
            # A row with a NaN keeps it through its shares, but must not pass it to the others.
            output: Tensor = shares @ partial.float().nan_to_num_().transpose(1, 2)
            return output.flatten(0, 1).transpose(0, 1)[:, None].to(values.dtype)

        return attend

    def _write(self, layer: int, addresses: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Store states of (KV heads, tokens, size). Returns the layer's whole cache."""
        self._kv[layer].flatten(2, 3)[:, :, addresses] = torch.stack([key, value])
        return self._kv[layer]
