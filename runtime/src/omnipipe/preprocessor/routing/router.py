"""The route stage: offer a prompt to thinkers in order, and wait in line while none takes it."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from omnipipe.pod.keepalive import keep_alive
from omnipipe.preprocessor.routing.affinity import Address, preferred
from omnipipe.preprocessor.routing.discovery import ThinkerDiscovery
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol import wire
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Accepted, Busy, Failed, Offer, ToPreprocessor

log = logging.getLogger(__name__)

Connection = wire.Connection[ToPreprocessor]

_CONNECT_SECONDS = 2.0
_REPLY_SECONDS = 15.0
_RETRY_SECONDS = 0.1
_SUSPECT_SECONDS = 10.0
"""How long a thinker that broke is tried last."""
_MISMATCH_SECONDS = 5.0
"""How long all thinkers must disown this preprocessor before that is more than stale DNS."""
_UNKNOWN_WEIGHT = 1 / 32


@dataclass(frozen=True)
class Assignment:
    thinker: Address
    connection: Connection
    missing: tuple[bytes, ...]


@dataclass(eq=False)
class _Search:
    """What one request has heard from the thinkers so far."""

    offer: Offer
    reason: str = "no thinker is ready"
    others_fit: bool = False


class Router:
    def __init__(self, directory: ThinkerDiscovery, timeout: float, stats: Stats) -> None:
        self._directory = directory
        self._timeout = timeout
        self._stats = stats
        self._in_flight: Counter[Address] = Counter()
        self._suspects: dict[Address, float] = {}
        self._line = asyncio.Lock()
        self._waiting = 0
        self._weight = _UNKNOWN_WEIGHT
        self._disowned: tuple[float, float] | None = None
        """The first and the latest time of a spell in which all thinkers refuse this process."""
        self._room = asyncio.Event()
        stats.thinkers.set_function(lambda: len(directory.thinkers))

    async def place(self, offer: Offer) -> Assignment:
        """A thinker that has accepted the offer. The caller must `release` it."""
        search = _Search(offer)
        if not self._waiting and (assignment := await self._try_all(search)):
            return assignment
        try:
            with self._counted_as_waiting():
                async with asyncio.timeout(self._timeout):
                    while not (assignment := await self._take_turn(search)):
                        await self._pause()
                    return assignment
        except TimeoutError:
            waited = f"waited {self._timeout:g} s for a thinker (the server's --thinker-timeout)"
            raise RequestError(f"{waited}: {search.reason}", "no_thinker", 503) from None

    def release(self, assignment: Assignment) -> None:
        assignment.connection.abort()
        self._withdraw(assignment.thinker)
        self._room.set()

    def suspect(self, thinker: Address) -> None:
        now = time.monotonic()
        self._suspects = {other: end for other, end in self._suspects.items() if end > now}
        self._suspects[thinker] = now + _SUSPECT_SECONDS
        self._stats.retries.labels("broken").inc()

    async def _take_turn(self, search: _Search) -> Assignment | None:
        """Wait in line, and stay at its head unless those behind could be served meanwhile."""
        async with self._line:
            while not (assignment := await self._try_all(search)) and not search.others_fit:
                await self._pause()
            return assignment

    async def _try_all(self, search: _Search) -> Assignment | None:
        now = time.monotonic()
        order = preferred(search.offer.prompt, self._directory.thinkers, self._in_flight)
        order.sort(key=lambda thinker: self._suspects.get(thinker, 0) > now)
        disowners, search.others_fit = 0, False
        for thinker in order:
            try:
                reply = await self._offer(thinker, search.offer)
            except OSError:
                self.suspect(thinker)
                search.reason = "no thinker can be reached"
                continue
            match reply:
                case Assignment():
                    return reply
                case Busy():
                    self._stats.retries.labels("busy").inc()
                    self._weight = reply.weight or self._weight
                    search.others_fit |= reply.others_fit
                    search.reason = f"the thinkers are busy ({reply.reason})"
                case Failed(code="unauthorized" | "fingerprint_mismatch"):
                    self._stats.retries.labels("mismatch").inc()
                    search.reason = f"the thinkers refuse this preprocessor: {reply.message}"
                    disowners += 1
                case Failed():
                    raise refusal(reply)
        if order and disowners == len(order):
            self._disowned_by_all(search.reason)
        else:
            self._disowned = None
        return None

    def _disowned_by_all(self, reason: str) -> None:
        now = time.monotonic()
        first, latest = self._disowned or (now, now)
        first = first if now - latest < _MISMATCH_SECONDS else now
        self._disowned = first, now
        if now - first > _MISMATCH_SECONDS:
            log.error("%s", reason)
            raise RequestError(reason, "no_thinker", 503)

    async def _offer(self, thinker: Address, offer: Offer) -> Assignment | Busy | Failed:
        with contextlib.ExitStack() as undo:
            self._in_flight[thinker] += 1  # already now, so that a burst spreads
            undo.callback(self._withdraw, thinker)
            connection = await _connect(thinker)
            undo.callback(connection.abort)
            async with asyncio.timeout(_REPLY_SECONDS):
                await connection.open_with(offer)
                reply = await connection.receive()
            if isinstance(reply, Busy | Failed):
                return reply
            if not isinstance(reply, Accepted):
                raise wire.WireError(f"{type(reply).__name__} is no answer to an offer")
            undo.pop_all()
            return Assignment(thinker, connection, reply.missing)

    def _withdraw(self, thinker: Address) -> None:
        self._in_flight -= Counter([thinker])

    async def _pause(self) -> None:
        """Until one of our requests ends; other preprocessors' ends are found by asking again."""
        self._room.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RETRY_SECONDS):
                await self._room.wait()
        self._report_waiting()

    @contextlib.contextmanager
    def _counted_as_waiting(self) -> Iterator[None]:
        self._waiting += 1
        self._report_waiting()
        try:
            yield
        finally:
            self._waiting -= 1
            self._report_waiting()

    def _report_waiting(self) -> None:
        self._stats.waiting_load.set(self._waiting * self._weight)


def refusal(failed: Failed) -> RequestError:
    status = 400 if failed.code == "invalid_prompt" else 502
    return RequestError(failed.message, failed.code, status)


async def _connect(thinker: Address) -> Connection:
    async with asyncio.timeout(_CONNECT_SECONDS):
        reader, writer = await asyncio.open_connection(*thinker)
    keep_alive(writer.get_extra_info("socket"), idle_seconds=10)
    return wire.Connection(reader, writer, wire.TO_PREPROCESSOR)
