"""The events that wait to go to the caller, and the ways in which a call ends."""

import asyncio
from collections import deque
from typing import NamedTuple, NoReturn

import msgspec
from starlette.types import Send

from omnipipe.preprocessor.admission.output_memory import BufferCharge
from omnipipe.preprocessor.api.http.websocket import close_reason
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.metrics import CallEnd
from omnipipe.protocol.units import MiB, format_bytes

STALL_SECONDS = 30.0
"""How long a caller may take none of its events. A response holds a thinker's slot meanwhile."""

_CLOSE_CODES: dict[CallEnd, int] = {
    "refused": 1008,
    "unread": 1008,
    "failed": 1011,
    "drained": 1012,
}
_encode = msgspec.json.Encoder().encode


class CallEnded(Exception):  # noqa: N818
    def __init__(self, reason: CallEnd, error: RequestError | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.error = error


class _Queued(NamedTuple):
    text: str
    audio_of: str | None
    """The response whose audio it is."""


class Outbox:
    """Sending never waits, so that a slow reader cannot hold up the listening."""

    def __init__(self, send: Send, limit: int, charge: BufferCharge) -> None:
        self._send = send
        self._limit = limit
        self._charge = charge
        self._queue: deque[_Queued] = deque()
        self._bytes = 0
        self._has_events = asyncio.Event()
        self._is_empty = asyncio.Event()

    def send(self, event: events.Event) -> None:
        audio_of = event.response_id if isinstance(event, events.AudioDelta) else None
        self._queue.append(queued := _Queued(_encode(event).decode(), audio_of))
        self._bytes += len(queued.text)
        self._has_events.set()
        self._is_empty.clear()

    def error(self, error: RequestError, event_id: str | None = None) -> None:
        self.send(events.Failure(events.Error.of(error, event_id)))

    def check(self) -> None:
        """Ends a call that asks for more than it reads. One event may be of any size."""
        if (
            len(self._queue) > 1
            and (behind := self._bytes - len(self._queue[0].text)) > self._limit
        ):
            found = f"the client has not read {format_bytes(behind)} of events"
            raise CallEnded(
                "unread", over_limit(found, format_bytes(self._limit), "max_call_bytes")
            )
        try:
            self._charge.resize(self._bytes)
        except RequestError as error:
            why = f"the client has not read {format_bytes(self._bytes)} of events, and {error}"
            raise CallEnded("unread", RequestError(why, error.code, error.status)) from None

    async def keep_pace(self) -> None:
        """Waits while the caller is behind, so that a long answer goes at the speed of its link."""
        if self._bytes > min(MiB, self._charge.free_bytes // 2):
            await self._is_empty.wait()

    def drop_audio(self, response_id: str) -> None:
        """The first event stays, since it may be on its way."""
        kept = (
            each for at, each in enumerate(self._queue) if not at or each.audio_of != response_id
        )
        self._queue = deque(kept)
        self._bytes = sum(len(each.text) for each in self._queue)
        self._charge.shrink(self._bytes)

    async def deliver(self) -> NoReturn:
        while True:
            await self._has_events.wait()
            try:
                await self._flush()
            except TimeoutError:
                why = f"the client has read no event for {STALL_SECONDS:g} s"
                raise CallEnded("unread", RequestError(why, "limit_exceeded")) from None
            except OSError:
                raise CallEnded("hung_up") from None

    async def close(self, end: CallEnded) -> None:
        """Raises OSError if the caller has gone, or does not read."""
        if end.reason == "unread":
            self._queue.clear()
            self._bytes = 0
            self._charge.resize(0)
        # Clients reconnect after a closed socket, but some give up after an error.
        if end.error and end.reason != "drained":
            self.error(end.error)
        await self._flush()
        code, reason = _CLOSE_CODES.get(end.reason, 1000), close_reason(end.error)
        async with asyncio.timeout(STALL_SECONDS):
            await self._send({"type": "websocket.close", "code": code, "reason": reason})

    async def _flush(self) -> None:
        while self._queue:
            async with asyncio.timeout(STALL_SECONDS):
                await self._send({"type": "websocket.send", "text": self._queue[0].text})
            self._bytes -= len(self._queue.popleft().text)
            self._charge.shrink(self._bytes)
        self._has_events.clear()
        self._is_empty.set()
