"""Decoding a prompt's media for a thinker, on a worker that was reserved before it accepted.

A thinker accepts a prompt only if each medium is in its cache, or is named in the offer as one that
can be sent at once. So a request that waits for a worker holds nothing on any thinker.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from omnipipe.media.sources import MissingBytesError
from omnipipe.preprocessor.fetch.files import expecting_more
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers import sending
from omnipipe.preprocessor.workers.media_reader import DecodeJob
from omnipipe.preprocessor.workers.pool import Clock, Pool, Reservation
from omnipipe.preprocessor.workers.scheduler import Cost
from omnipipe.preprocessor.workers.sharing import releasing, send_in_parts, share
from omnipipe.protocol.errors import blaming
from omnipipe.protocol.prompt import Kind


@dataclass(frozen=True)
class MediumJobs:
    """The jobs whose outputs, one after another, are a medium's data."""

    kind: Kind
    place: str
    """Where the request has the medium, for errors."""
    jobs: Sequence[DecodeJob]
    seconds: float = 0.0
    """How much video or audio it is, for the usage counts."""


class Supply:
    """It holds at most one reservation, for the media in `sendable`."""

    def __init__(self, media: Mapping[bytes, MediumJobs], pool: Pool, stats: Stats) -> None:
        self._media = media
        self._pool = pool
        self._stats = stats
        self._since = time.monotonic()
        self._reservation: Reservation | None = None
        self._restarts: dict[bytes, Clock] = {}
        self._wanted = tuple(media)
        """The media that a thinker is expected to lack."""
        self.sendable: tuple[bytes, ...] = ()

    def durations(self) -> list[tuple[Kind, float]]:
        return [(each.kind, each.seconds) for each in self._media.values() if each.kind != "image"]

    def try_reserve(self, keys: Iterable[bytes] | None = None) -> bool:
        """Reserve a worker if one is free now. True if a worker is then reserved."""
        if not self._reservation:
            wanted = self._wanted if keys is None else keys
            fetched = tuple(key for key in wanted if self._is_fetched(key))
            if fetched and (reservation := self._pool.try_reserve(self._cost(fetched))):
                self._reservation, self.sendable = reservation, fetched
        return self._reservation is not None

    async def reserve(self, keys: Iterable[bytes]) -> None:
        """Wait for these media's files, and then for a worker. Older requests go first."""
        self.release()
        self._wanted = tuple(keys)
        for key in self._wanted:
            with blaming(self._media[key].place):
                self._pool.check_fits(self._cost([key]))
                for job in self._media[key].jobs:
                    await job.file.source()
        self._reservation = await self._pool.reserve(self._cost(self._wanted), self._since)
        self.sendable = self._wanted

    def release(self) -> None:
        if self._reservation:
            self._reservation.release()
        self._reservation, self.sendable = None, ()

    def start(self, keys: Iterable[bytes], outlet: sending.Outlet) -> "asyncio.Task[None]":
        """Decode and send these media. The task takes the reservation over."""
        reservation, self._reservation, self.sendable = self._reservation, None, ()
        assert reservation
        sharing = share(
            deque(keys),
            partial(self._decode, outlet),
            reservation,
            lambda key: self._pool.try_reserve(self._cost([key])),
        )
        return releasing(asyncio.create_task(sharing), reservation)

    async def _decode(self, outlet: sending.Outlet, key: bytes, reservation: Reservation) -> None:
        medium, pool, offset = self._media[key], self._pool, 0
        count = self._stats.wire_bytes.labels(medium.kind).inc
        with blaming(medium.place), self._restarting(key) as clock:
            if await send_in_parts(pool, medium.jobs[0], key, reservation, outlet, count, clock):
                return
            for job in medium.jobs:
                decode = partial(job.decode, await job.file.source())
                call = partial(sending.in_order, decode, key, offset)
                offset += await pool.stream(call, reservation, clock, outlet, count)
                clock = pool.clock()

    @contextlib.contextmanager
    def _restarting(self, key: bytes) -> Iterator[Clock]:
        """A medium that lacks a piece of its file starts again, with the time that it has left."""
        clock = self._restarts.pop(key, None) or self._pool.clock()
        try:
            with expecting_more(self._media[key].jobs[0].file):
                yield clock
        except MissingBytesError:
            self._restarts[key] = clock
            raise

    def _is_fetched(self, key: bytes) -> bool:
        return all(job.file.is_fetched for job in self._media[key].jobs)

    def _cost(self, keys: Iterable[bytes]) -> Cost:
        costs = [job.cost for key in keys for job in self._media[key].jobs]
        return Cost(sum(cost.seconds for cost in costs), max(cost.memory for cost in costs))
