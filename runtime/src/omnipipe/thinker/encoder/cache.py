"""The embedding cache: media's embeddings in host memory, by key, bounded in bytes.

A request claims all its media at once, which pins those that are cached and reserves room for the
rest. If several requests claim a medium that is not cached, only one of them sends it. All of this
runs on the event loop.
"""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from omnipipe.models.interfaces import Encoders
from omnipipe.protocol import metrics
from omnipipe.protocol.instruments import Instruments
from omnipipe.protocol.prompt import Medium
from omnipipe.protocol.units import MiB, format_bytes
from omnipipe.thinker.encoder.encoding import Encoding, Segment, segment_bytes
from omnipipe.thinker.errors import BusyError, NoRoomError, PromptError
from omnipipe.thinker.server.validation import check_same

ARRIVING_BYTES = 512 * MiB
"""No new media are accepted while the segments that are still arriving would take more than this.

A medium being sent has one such segment, or two for each worker that decodes a part of it.
"""


@dataclass(eq=False)
class Claim:
    """One request's hold on its media."""

    encodings: dict[bytes, Encoding] = field(default_factory=dict)
    owed: set[bytes] = field(default_factory=set)
    """The media that this request is to send, and has not sent in full."""
    unasked: list[bytes] = field(default_factory=list)
    """The owed media that the preprocessor has not been asked for yet."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def arrived(self) -> bool:
        return all(encoding.arrived for encoding in self.encodings.values())

    @property
    def ready(self) -> bool:
        return all(encoding.ready for encoding in self.encodings.values())

    @property
    def owed_bytes(self) -> int:
        return sum(self.encodings[key].missing_bytes for key in self.owed)

    @property
    def error(self) -> Exception | None:
        return next((each.error for each in self.encodings.values() if each.error), None)

    def ask(self) -> tuple[bytes, ...]:
        keys, self.unasked = tuple(self.unasked), []
        return keys

    def feed(self, key: bytes, offset: int, chunk: memoryview) -> list[Segment]:
        if key not in self.owed:
            raise PromptError(f"data came for the medium {key.hex()[:16]}, which was not asked for")
        segments = self.encodings[key].feed(offset, chunk)
        if self.encodings[key].arrived:
            self.owed.remove(key)
        return segments


class EmbeddingCache:
    def __init__(
        self,
        capacity: int,
        encoders: Encoders,
        allocate: Callable[[int, int], torch.Tensor],
        instruments: Instruments,
    ) -> None:
        self._capacity = capacity
        self._encoders = encoders
        self._allocate = allocate
        self._item_bytes = allocate(1, 1).element_size()
        self._pinned: dict[bytes, Encoding] = {}
        self._claims: dict[bytes, list[Claim]] = {}
        self._evictable: OrderedDict[bytes, Encoding] = OrderedDict()
        self.pinned_bytes = 0
        self.evictable_bytes = 0
        self._lookups = instruments.counter(metrics.EMBEDDING_CACHE)
        held = instruments.gauge(metrics.EMBEDDING_CACHE_BYTES)
        held.labels("pinned").set_function(lambda: self.pinned_bytes)
        held.labels("evictable").set_function(lambda: self.evictable_bytes)

    def bytes_for(self, media: Sequence[Medium]) -> int:
        return sum(map(self._size, _distinct(media)))

    def missing(self, media: Sequence[Medium]) -> tuple[bytes, ...]:
        """The keys of the media that are neither held nor on their way from another request."""
        return tuple(medium.key for medium in _distinct(media) if not self._held(medium.key))

    def check_fits(self, media: Sequence[Medium]) -> None:
        """Refuses what would not fit even an empty cache, so that it is not retried."""
        if (needed := self.bytes_for(media)) > self._capacity:
            raise PromptError(
                f"the prompt's media need {format_bytes(needed)} of embeddings, over the limit of "
                f"{format_bytes(self._capacity)} (the thinker's --embedding-cache-bytes)"
            )

    @contextlib.contextmanager
    def claim(self, media: Sequence[Medium], kept_bytes: int = 0) -> Iterator[Claim]:
        """`kept_bytes` is the room to leave free for a request that has priority."""
        if distinct := _distinct(media):
            self._check_room(distinct, kept_bytes)
        claim = Claim()
        try:
            # Those held come first, so that making room for the others cannot evict them.
            for medium in sorted(distinct, key=lambda medium: not self._held(medium.key)):
                self._pin(medium, claim)
            yield claim
        finally:
            for key in claim.encodings:
                self._unpin(key, claim)

    def _check_room(self, media: list[Medium], kept_bytes: int) -> None:
        for medium in media:
            if held := self._held(medium.key):
                check_same(medium, held.medium)
        unpinned = sum(self._size(medium) for medium in media if medium.key not in self._pinned)
        if self.pinned_bytes + unpinned + kept_bytes > self._capacity:
            raise NoRoomError("the embedding cache is full of media in use")
        missing = [medium for medium in media if not self._held(medium.key)]
        arriving = sum(each.buffer_bytes for each in self._pinned.values())
        buffers = arriving + sum(segment_bytes(medium, self._encoders) for medium in missing)
        if missing and arriving and buffers > ARRIVING_BYTES:
            raise BusyError("too many media are arriving")

    def _pin(self, medium: Medium, claim: Claim) -> None:
        key, size = medium.key, self._size(medium)
        self._lookups.labels("hit" if self._held(key) else "miss").inc()
        if key in self._evictable:
            self._pinned[key] = self._evictable.pop(key)
            self.evictable_bytes -= size
            self.pinned_bytes += size
        elif key not in self._pinned:
            self._evict_for(size)
            embeddings = self._allocate(medium.num_embeddings, self._encoders.width(medium.kind))
            self._begin(medium, embeddings, claim)
            self.pinned_bytes += size
        self._claims.setdefault(key, []).append(claim)
        claim.encodings[key] = self._pinned[key]
        if self._pinned[key].error:  # it was announced before this claim came
            claim.changed.set()

    def _unpin(self, key: bytes, claim: Claim) -> None:
        encoding, others = self._pinned[key], self._claims[key]
        others.remove(claim)
        if not others:
            del self._pinned[key], self._claims[key]
            self.pinned_bytes -= encoding.embeddings.nbytes
            if encoding.ready:
                self._evictable[key] = encoding
                self.evictable_bytes += encoding.embeddings.nbytes
            else:
                encoding.abandoned = True
        elif key in claim.owed and not encoding.error:
            # The encoders have one thread, so a running pass ends before its output is rewritten.
            encoding.abandoned = True
            self._begin(encoding.medium, encoding.embeddings, others[0])

    def _begin(self, medium: Medium, embeddings: torch.Tensor, sender: Claim) -> None:
        key = medium.key
        self._pinned[key] = Encoding(medium, self._encoders, embeddings, lambda: self._notify(key))
        for claim in self._claims.get(key, ()):
            claim.encodings[key] = self._pinned[key]
        sender.owed.add(key)
        sender.unasked.append(key)
        sender.changed.set()

    def _notify(self, key: bytes) -> None:
        for claim in self._claims.get(key, ()):
            claim.changed.set()

    def _evict_for(self, size: int) -> None:
        while self.pinned_bytes + self.evictable_bytes + size > self._capacity:
            _, oldest = self._evictable.popitem(last=False)
            self.evictable_bytes -= oldest.embeddings.nbytes

    def _held(self, key: bytes) -> Encoding | None:
        return self._pinned.get(key) or self._evictable.get(key)

    def _size(self, medium: Medium) -> int:
        return medium.num_embeddings * self._encoders.width(medium.kind) * self._item_bytes


def _distinct(media: Sequence[Medium]) -> list[Medium]:
    return list({medium.key: medium for medium in media}.values())
