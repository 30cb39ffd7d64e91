"""The route stage: offer a prompt to thinkers in order, and wait in line while none takes it."""

import asyncio
import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from omnipipe.pod.keepalive import keep_alive
from omnipipe.preprocessor.admission.fairness import FairLock
from omnipipe.preprocessor.routing.affinity import Address, preferred
from omnipipe.preprocessor.routing.discovery import ThinkerDiscovery
from omnipipe.preprocessor.routing.supply import Supply
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.protocol import wire
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import (
    Accepted,
    Alive,
    Busy,
    Failed,
    NotCached,
    Offer,
    ToPreprocessor,
)

log = logging.getLogger(__name__)

Connection = wire.Connection[ToPreprocessor]

_CONNECT_SECONDS = 2.0
_REPLY_SECONDS = 15.0
_RETRY_SECONDS = 0.1
_SUSPECT_SECONDS = 10.0
"""How long a thinker that broke is tried last."""
_MISMATCH_SECONDS = 5.0
"""All thinkers must refuse this preprocessor for this long, or the cause may be stale DNS."""
_UNKNOWN_WEIGHT = 1 / 32
_ALIVES_A_TIMEOUT = 4


class MismatchError(RequestError):
    """Every thinker refuses this preprocessor's fingerprint or token. More would not help."""


@dataclass(frozen=True)
class Assignment:
    thinker: Address
    connection: Connection
    missing: tuple[bytes, ...]
    stall_timeout: float

    async def receive(self) -> ToPreprocessor:
        """The thinker's next message other than Alive. A frozen thinker sends none of either."""
        try:
            while True:
                async with asyncio.timeout(self.stall_timeout):
                    if not isinstance(message := await self.connection.receive(), Alive):
                        return message
        except TimeoutError:
            silent = f"it was silent for {self.stall_timeout:g} s (the server's --stall-timeout)"
            raise TimeoutError(silent) from None


@dataclass(eq=False)
class _Search:
    """What one request has heard from the thinkers so far."""

    offer: Offer
    supply: Supply
    seconds_left: float
    pinned: Address | None
    affinity: bytes
    ticket: bytes = field(default_factory=lambda: os.urandom(16))
    busy_since: float | None = None
    reason: str = "no thinker is ready"
    others_fit: bool = False
    keeps_room: bool = False
    lacks_media: bool = False
    """Whether it has had to wait for a worker, for media that a thinker did not have."""


@dataclass(eq=False)
class Router:
    _discovery: ThinkerDiscovery
    _timeout: float
    _stall_timeout: float
    _workers: int
    _stats: Stats
    _has_adapter: Callable[[str], bool] = lambda _: False

    def __post_init__(self) -> None:
        self._in_flight: Counter[Address] = Counter()
        self._suspects: dict[Address, float] = {}
        self._line = FairLock()
        self._waiting = self._waiting_with_media = 0
        self._weight = _UNKNOWN_WEIGHT
        self._mismatched: tuple[float, float] | None = None
        """When all thinkers began to refuse this preprocessor, and when they last did."""
        self._room = asyncio.Event()
        self._stats.thinkers.set_function(lambda: len(self._discovery.thinkers))

    async def place(
        self,
        offer: Offer,
        supply: Supply,
        tracker: RequestTracker,
        pinned: Address | None = None,
        affinity: bytes = b"",
    ) -> Assignment:
        """A thinker that has accepted the offer, with a worker reserved for the media it lacks.

        The request waits either for a thinker or for a worker, and counts as load only for that
        tier. The caller must release both the assignment and the supply.
        """
        search = _Search(offer, supply, self._timeout, pinned, affinity)
        try:
            while True:
                tracker.enter("waiting")
                with tracker.stage("wait"):
                    outcome = await self._find(search)
                if isinstance(outcome, Assignment):
                    tracker.enter("preparing")
                    return outcome
                search.lacks_media = True
                with tracker.waiting_for_worker():
                    await supply.reserve(outcome.keys)
        except BaseException:
            supply.release()
            raise

    async def _find(self, search: _Search) -> Assignment | NotCached:
        # One that comes back with a worker has been through the line already.
        goes_first = not self._waiting or search.supply.sendable
        if goes_first and (outcome := await self._try_all(search)):
            return outcome
        began = time.monotonic()
        try:
            with self._counted_as_waiting(search.lacks_media):
                async with asyncio.timeout(search.seconds_left):
                    while not (outcome := await self._take_turn(search)):
                        await self._pause()
                    return outcome
        except TimeoutError:
            waited = f"waited {self._timeout:g} s for a thinker (the server's --thinker-timeout)"
            error = MismatchError if self._mismatched else RequestError
            raise error(f"{waited}: {search.reason}", "no_thinker", 503) from None
        finally:
            search.seconds_left -= time.monotonic() - began

    def release(self, assignment: Assignment) -> None:
        assignment.connection.abort()
        self._withdraw(assignment.thinker)
        self._room.set()

    def suspect(self, thinker: Address) -> None:
        now = time.monotonic()
        self._suspects = {other: end for other, end in self._suspects.items() if end > now}
        self._suspects[thinker] = now + _SUSPECT_SECONDS
        self._stats.retries.labels("broken").inc()

    async def _take_turn(self, search: _Search) -> Assignment | NotCached | None:
        """Wait in line, and stay at its head unless those behind could be served meanwhile."""
        if search.keeps_room:  # the thinker refuses those ahead of it until it has been served
            return await self._try_all(search)
        async with self._line.held():
            while not (outcome := await self._try_all(search)) and not search.others_fit:
                await self._pause()
            return outcome

    async def _try_all(self, search: _Search) -> Assignment | NotCached | None:
        now = time.monotonic()
        order = preferred(
            search.offer.prompt, self._discovery.thinkers, self._in_flight, search.affinity
        )
        order.sort(key=lambda thinker: self._suspects.get(thinker, 0) > now)
        mismatches, search.others_fit, search.keeps_room = 0, False, False
        if search.pinned in order and self._suspects.get(search.pinned, 0) <= now:
            # The other thinkers may have room for the requests behind this one.
            search.others_fit, order = len(order) > 1, [search.pinned]
        is_busy, adapter_refusals = False, []
        for thinker in order:
            if is_busy and self._suspects.get(thinker, 0) > now:
                break  # a frozen thinker would hold up the line while healthy ones come free
            try:
                reply = await self._offer(thinker, search)
            except OSError:
                self.suspect(thinker)
                search.reason = "no thinker can be reached"
                continue
            match reply:
                case Assignment() | NotCached():
                    return reply
                case Busy():
                    is_busy = True
                    self._stats.retries.labels("busy").inc()
                    self._weight = reply.weight or self._weight
                    search.others_fit |= reply.others_fit
                    search.keeps_room |= reply.keeps_room
                    search.busy_since = search.busy_since or now
                    search.reason = f"the thinkers are busy ({reply.reason})"
                case Failed(code="unauthorized" | "fingerprint_mismatch"):
                    self._stats.retries.labels("mismatch").inc()
                    search.reason = f"the thinkers refuse this preprocessor: {reply.message}"
                    mismatches += 1
                    search.pinned = None
                case Failed(code="adapter_refused"):  # another thinker may have loaded it
                    search.reason = f"a thinker refuses the adapter: {reply.message}"
                    adapter_refusals.append(reply.message)
                    search.others_fit, search.pinned = True, None
                case Failed():
                    raise refusal(reply)
        self._check_adapter(search.offer.adapter, adapter_refusals)
        # One whose room is being kept must not queue for a worker again when that room is free.
        if not (search.keeps_room and search.lacks_media):
            search.supply.release()
        if order and mismatches == len(order):
            self._all_mismatched(search.reason)
        else:
            self._mismatched = None
        return None

    def _check_adapter(self, name: str, refusals: list[str]) -> None:
        """Ends the wait for an adapter that no thinker is going to have."""
        if refusals and len(refusals) >= len(self._discovery.thinkers):
            why = f"is refused: {refusals[0]}"
        elif name and not self._has_adapter(name):
            why = "has been removed"
        else:
            return
        raise RequestError(f"the adapter {name!r} {why}", "model_not_found", 404, "model")

    def _all_mismatched(self, reason: str) -> None:
        now = time.monotonic()
        first, latest = self._mismatched or (now, now)
        first = first if now - latest < _MISMATCH_SECONDS else now
        self._mismatched = first, now
        if now - first > _MISMATCH_SECONDS:
            log.error("%s", reason)
            raise MismatchError(reason, "no_thinker", 503)

    async def _offer(
        self, thinker: Address, search: _Search
    ) -> Assignment | NotCached | Busy | Failed:
        with contextlib.ExitStack() as undo:
            self._in_flight[thinker] += 1  # already now, so that a burst spreads
            undo.callback(self._withdraw, thinker)
            connection = await connect(thinker)
            undo.callback(connection.abort)
            async with asyncio.timeout(_REPLY_SECONDS):
                await connection.open_with(self._offer_now(search))
                reply = await connection.receive()
            if isinstance(reply, NotCached | Busy | Failed):
                return reply
            if not isinstance(reply, Accepted):
                raise wire.WireError(f"{type(reply).__name__} is no answer to an offer")
            undo.pop_all()
            return Assignment(thinker, connection, reply.missing, self._stall_timeout)

    def _offer_now(self, search: _Search) -> Offer:
        search.supply.try_reserve()
        return replace(
            search.offer,
            sendable=search.supply.sendable,
            ticket=search.ticket,
            waited_seconds=time.monotonic() - search.busy_since if search.busy_since else 0.0,
            alive_seconds=self._stall_timeout / _ALIVES_A_TIMEOUT,
        )

    def _withdraw(self, thinker: Address) -> None:
        self._in_flight -= Counter([thinker])

    async def _pause(self) -> None:
        """Wait until one of our requests ends, or briefly: other preprocessors free slots too."""
        self._room.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RETRY_SECONDS):
                await self._room.wait()
        self._report_waiting()

    @contextlib.contextmanager
    def _counted_as_waiting(self, lacks_media: bool) -> Iterator[None]:
        self._waiting += 1
        self._waiting_with_media += lacks_media
        self._report_waiting()
        try:
            yield
        finally:
            self._waiting -= 1
            self._waiting_with_media -= lacks_media
            self._report_waiting()

    def _report_waiting(self) -> None:
        """More thinkers would not help those that have no worker to decode for them."""
        without_worker = max(0, self._waiting_with_media - self._workers)
        self._stats.waiting_load.set((self._waiting - without_worker) * self._weight)


def refusal(failed: Failed) -> RequestError:
    status = 400 if failed.code == "invalid_prompt" else 502
    return RequestError(failed.message, failed.code, status)


async def connect(thinker: Address) -> Connection:
    async with asyncio.timeout(_CONNECT_SECONDS):
        reader, writer = await asyncio.open_connection(*thinker)
    keep_alive(writer.get_extra_info("socket"), idle_seconds=10)
    return wire.Connection(reader, writer, wire.TO_PREPROCESSOR)
