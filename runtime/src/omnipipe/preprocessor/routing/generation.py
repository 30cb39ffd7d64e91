"""The preprocessor's side of the exchange, from the offer to the end of the answer."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence

from omnipipe.media.sources import MissingBytesError
from omnipipe.pod import tasks
from omnipipe.preprocessor.routing.affinity import Address
from omnipipe.preprocessor.routing.router import Assignment, Router, refusal
from omnipipe.preprocessor.routing.supply import Supply
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.preprocessor.workers.sending import Outlet
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import (
    Arrays,
    End,
    Failed,
    Need,
    Offer,
    PromptLogprobs,
    Started,
    Tokens,
)
from omnipipe.protocol.wire import WireError

log = logging.getLogger(__name__)

_MAX_THINKERS = 3
"""A request tries this many thinkers at most, in case its prompt is what crashes them."""
STALL_SECONDS = 60.0
"""How long a thinker may read no media data. A worker is held all that time."""

Output = PromptLogprobs | Tokens | Arrays | End


class _NoWorkerError(Exception):
    """The thinker needs a medium after all, and no worker is free to decode it."""


class Generation:
    """An answer whose first tokens have come, so that no other thinker can take it over."""

    def __init__(self, assignment: Assignment, started: Started, first: Output) -> None:
        self.started = started
        self.thinker = assignment.thinker
        self._assignment = assignment
        self._first: Output | None = first

    async def next(self) -> Output:
        if event := self._first:
            self._first = None
            return event
        try:
            return await _output(self._assignment)
        except OSError as error:
            raise _lost(f"the thinker failed in mid-answer: {error}") from None


@contextlib.asynccontextmanager
async def generating(
    router: Router,
    offer: Offer,
    supply: Supply,
    tracker: RequestTracker,
    pinned: Address | None = None,
    affinity: bytes = b"",
) -> AsyncIterator[Generation]:
    """Hands the prompt to a thinker, and to another if that one fails before the first token.

    `pinned` names a thinker that holds the prompt's media. No other is tried while it is healthy.
    """
    tracker.needs_thinker()
    failures = 0
    while True:
        assignment = await router.place(offer, supply, tracker, pinned, affinity)
        try:
            try:
                started = await _hand_over(assignment, supply, tracker)
                first = await _output(assignment)
            except (_NoWorkerError, MissingBytesError):
                continue  # so that it waits for a worker or a download without the thinker's slot
            except OSError as error:
                log.warning("thinker %s failed before any token: %s", assignment.thinker, error)
                router.suspect(assignment.thinker)
                if (failures := failures + 1) < _MAX_THINKERS:
                    continue
                message = f"{failures} tries failed before the first token; the last: {error}"
                raise _lost(message) from None
            tracker.started(started)
            tracker.count_prompt(offer.prompt, supply.durations())
            yield Generation(assignment, started, first)
            return
        finally:
            supply.release()
            router.release(assignment)


async def _hand_over(assignment: Assignment, supply: Supply, tracker: RequestTracker) -> Started:
    outlet = Outlet(assignment.connection, STALL_SECONDS)

    async def send(keys: Sequence[bytes]) -> None:
        if not supply.try_reserve(keys):
            raise _NoWorkerError
        tracker.decoded_keys.update(keys)
        # A thinker that hangs up may have said why, which the loop below will read.
        with tracker.stage("decode"), contextlib.suppress(ConnectionError):
            await supply.start(keys, outlet)

    try:
        async with asyncio.TaskGroup() as senders:
            if assignment.missing:
                senders.create_task(send(assignment.missing))
            else:
                supply.release()
            while isinstance(message := await assignment.receive(), Need):
                senders.create_task(send([message.key]))
            if not isinstance(message, Started):
                raise _unexpected(message)
    except ExceptionGroup as failures:
        raise tasks.first_of(failures) from None
    finally:
        outlet.close()
    return message


async def _output(assignment: Assignment) -> Output:
    message = await assignment.receive()
    if isinstance(message, Output):
        return message
    raise _unexpected(message)


def _unexpected(message: object) -> Exception:
    if not isinstance(message, Failed):
        return WireError(f"it sent {type(message).__name__} out of turn")
    return refusal(message) if message.code == "invalid_prompt" else WireError(message.message)


def _lost(message: str) -> RequestError:
    return RequestError(message, "thinker_failed", 502)
