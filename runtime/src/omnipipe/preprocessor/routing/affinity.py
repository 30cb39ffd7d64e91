"""The order in which to try thinkers: the same on every preprocessor, load permitting."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from blake3 import blake3

from omnipipe.protocol.prompt import Prompt

_OVER_AVERAGE = 1.25
_WORTH_OF_CACHED_MEDIA = 2
"""A thinker that holds a prompt's media is worth this many more requests than its share."""
_OPENING_TOKENS = 64


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def preferred(
    prompt: Prompt,
    thinkers: Iterable[Address],
    in_flight: Mapping[Address, int],
    affinity: bytes = b"",
) -> list[Address]:
    """Rendezvous hashing on the conversation's start, with overloaded thinkers moved last.

    `affinity` takes the place of that start, for a conversation whose start may be dropped.
    """
    key = prompt.media[0].key if prompt.media else str(prompt.token_ids[:_OPENING_TOKENS]).encode()
    key, has_cache = affinity or key, bool(affinity or prompt.media)
    ranked = sorted(thinkers, key=lambda thinker: blake3(key + str(thinker).encode()).digest())
    if not ranked:
        return []
    average = (sum(in_flight.get(thinker, 0) for thinker in ranked) + 1) / len(ranked)
    bound = math.ceil(average * _OVER_AVERAGE) + (_WORTH_OF_CACHED_MEDIA if has_cache else 0)
    return sorted(ranked, key=lambda thinker: in_flight.get(thinker, 0) >= bound)
