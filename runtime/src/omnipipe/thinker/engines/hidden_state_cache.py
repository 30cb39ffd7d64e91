"""Hidden states of earlier prompts, in host memory, so that a spoken turn can reuse their KV.

A prefix hit skips the tokens whose hidden states the talker reads. So a request takes what it can
from here, and the engine computes the rest, even where it has the KV. Either cache may therefore
evict without telling the other.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from blake3 import blake3

from omnipipe.protocol.prompt import Prompt
from omnipipe.thinker.engines.injection import ordered_spans, positions_of


@dataclass(frozen=True)
class SpanKey:
    """One span of a medium, and all that its hidden states depend on."""

    digest: bytes
    tokens: int


def span_keys(prompt: Prompt, adapter: str) -> list[SpanKey]:
    """In prompt order. Each covers the adapter, and the tokens, positions and media up to it."""
    ids, positions = np.array(prompt.token_ids, np.int32), positions_of(prompt).T
    prefix, keys, done = blake3(blake3(adapter.encode()).digest()), [], 0
    for span, medium in ordered_spans(prompt):
        stop = span.start + span.length
        prefix.update(np.array([span.start, span.length, span.row]).tobytes() + medium.key)
        prefix.update(ids[done:stop].tobytes() + positions[done:stop].tobytes())
        keys.append(SpanKey(prefix.digest(), span.length))
        done = stop
    return keys


class HiddenStateCache:
    """Evicts what was used least recently, and of one prompt's spans the last first."""

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.held_bytes = 0
        self._states: OrderedDict[SpanKey, torch.Tensor] = OrderedDict()

    def leading(self, keys: Sequence[SpanKey]) -> list[torch.Tensor]:
        """The states of the spans before the first that is missing. They must not be changed."""
        found = []
        for key in keys:
            if (states := self._states.get(key)) is None:
                break
            found.append(states)
        return found

    def put(self, keys: Sequence[SpanKey], states: Sequence[torch.Tensor]) -> None:
        """All of a prompt's spans that were read, also those that came from here."""
        for key, each in zip(reversed(keys), reversed(states), strict=True):
            if key not in self._states:
                self._states[key] = each
                self.held_bytes += each.nbytes
            self._states.move_to_end(key)
        while self.held_bytes > self.capacity_bytes:
            self.held_bytes -= self._states.popitem(last=False)[1].nbytes


class Capture:
    """One request's hidden states at the last `tokens` of its media tokens, in whole spans."""

    def __init__(self, cache: HiddenStateCache, prompt: Prompt, adapter: str, tokens: int) -> None:
        self._cache = cache
        self._keys: list[SpanKey] = []
        for key in reversed(span_keys(prompt, adapter)):
            if tokens > 0:
                self._keys.append(key)
            tokens -= key.tokens
        self._keys.reverse()
        self._cached = cache.leading(self._keys)
        self._missing = [key.tokens for key in self._keys[len(self._cached) :]]
        self.missing_tokens = sum(self._missing)
        """How many of the last media tokens the engine has to compute."""

    async def known(self, empty: torch.Tensor) -> torch.Tensor:
        """The states that come from the cache."""
        return await asyncio.to_thread(torch.cat, self._cached) if self._cached else empty

    async def completed(self, computed: torch.Tensor) -> torch.Tensor:
        """All the states, given the engine's, which are then cached."""
        cached, self._cached = self._cached, []
        fits = computed.nbytes + sum(each.nbytes for each in cached) <= self._cache.capacity_bytes

        spans = computed.split(self._missing) if fits and self._missing else ()

        def copy() -> tuple[torch.Tensor, list[torch.Tensor]]:
            # The engine's memory is one block with a file descriptor, so the cache cannot keep it.
            own = [each.clone() for each in spans]
            return torch.cat([*cached, computed]) if cached else computed, own

        whole, own = await asyncio.to_thread(copy)
        self._cache.put(self._keys[: len(cached) + len(own)], cached + own)
        return whole
