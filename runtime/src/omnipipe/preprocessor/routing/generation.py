"""The preprocessor's side of the exchange, from the offer to the end of the answer."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from omnipipe.pod import tasks
from omnipipe.preprocessor.routing.router import Assignment, Connection, Router, refusal
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Arrays, Data, End, Failed, Need, Offer, Started, Tokens
from omnipipe.protocol.wire import WireError

log = logging.getLogger(__name__)

_MAX_THINKERS = 3
"""A prompt that brings thinkers down must not get to try them all."""
STALL_SECONDS = 60.0
"""How long a thinker may take no data. Keep-alives rest meanwhile, and a worker is held."""

Output = Tokens | Arrays | End
Send = Callable[[Data], Awaitable[None]]
Supply = Callable[[Iterable[bytes], Send], Awaitable[None]]
"""Decodes and sends the media with the given keys."""


class Generation:
    """An answer whose first tokens have come, so that no other thinker can take it over."""

    def __init__(self, connection: Connection, started: Started, first: Output) -> None:
        self.started = started
        self._connection = connection
        self._first: Output | None = first

    async def next(self) -> Output:
        if event := self._first:
            self._first = None
            return event
        try:
            return await _output(self._connection)
        except OSError as error:
            raise _lost(f"the thinker failed in mid-answer: {error}") from None


@contextlib.asynccontextmanager
async def generating(
    router: Router, offer: Offer, supply: Supply, tracker: RequestTracker
) -> AsyncIterator[Generation]:
    for _ in range(_MAX_THINKERS):
        tracker.enter("waiting")
        with tracker.stage("wait"):
            assignment = await router.place(offer)
        tracker.enter("preparing")
        try:
            try:
                started = await _hand_over(assignment, supply)
                first = await _output(assignment.connection)
            except OSError as error:
                log.warning("thinker %s failed before any token: %s", assignment.thinker, error)
                router.suspect(assignment.thinker)
                cause = str(error)
                continue
            tracker.started(started)
            yield Generation(assignment.connection, started, first)
            return
        finally:
            router.release(assignment)
    raise _lost(f"{_MAX_THINKERS} tries failed before the first token; the last: {cause}")


async def _hand_over(assignment: Assignment, supply: Supply) -> Started:
    connection = assignment.connection

    async def send_data(data: Data) -> None:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await connection.send(data)
        except TimeoutError:
            raise TimeoutError(f"it took no data for {STALL_SECONDS:g} s") from None

    async def send(keys: Iterable[bytes]) -> None:
        # A thinker that hangs up may have said why, which the loop below will read.
        with contextlib.suppress(ConnectionError):
            await supply(keys, send_data)

    try:
        async with asyncio.TaskGroup() as senders:
            if assignment.missing:
                senders.create_task(send(assignment.missing))
            while isinstance(message := await connection.receive(), Need):
                senders.create_task(send([message.key]))
            if not isinstance(message, Started):
                raise _unexpected(message)
    except ExceptionGroup as failures:
        raise tasks.first_of(failures) from None
    return message


async def _output(connection: Connection) -> Output:
    message = await connection.receive()
    if isinstance(message, Output):
        return message
    raise _unexpected(message)


def _unexpected(message: object) -> Exception:
    if not isinstance(message, Failed):
        return WireError(f"it sent {type(message).__name__} out of turn")
    return refusal(message) if message.code == "invalid_prompt" else WireError(message.message)


def _lost(message: str) -> RequestError:
    return RequestError(message, "thinker_failed", 502)
