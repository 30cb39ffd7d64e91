"""The client's end of one HTTP request, over plain ASGI: tokens are relayed at no extra cost."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import NoReturn

import msgspec
import pybase64
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from omnipipe.preprocessor.api.http.errors import error_body, error_headers
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.units import format_bytes

SILENCE_SECONDS = 60.0
"""How long a client may neither send its body nor read its answer."""
BODY_BYTES_A_SECOND = 16 * 1024
"""A body may fall behind this rate by no more than SILENCE_SECONDS."""
REPLY_BYTES_A_SECOND = 128 * 1024
"""The same for reading a reply that is not streamed, since it holds shared memory meanwhile."""
LINGER_SECONDS = 10.0

ABORT = "abort"
"""The key, in the ASGI scope's state, of a function that closes the connection at once."""

_EVENT_STREAM = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_BLOB_MARK = uuid.uuid4().hex
_SLICE_BYTES = 3 * 2**16  # a whole number of base64's groups
_encode = msgspec.json.Encoder(enc_hook=lambda blob: blob.content).encode


class Blob:
    """Bytes that go out as a base64 string. In a whole reply, they are encoded slice by slice."""

    def __init__(self, content: memoryview) -> None:
        self.content = content


class HungUp(Exception):  # noqa: N818
    """The client has gone."""


class ClientConnection:
    def __init__(
        self, scope: Scope, receive: Receive, send: Send, own: Callable[[], Mapping[str, str]]
    ) -> None:
        """`own` is called as the reply starts, for the headers that every reply has."""
        headers = Headers(scope=scope)
        self.content_type = headers.get("content-type", "")
        self._declared_bytes = int(headers.get("content-length", 0))
        self._scope = scope
        self._receive = receive
        self._send = send
        self._own_headers = own
        self._started = self._streaming = False
        self._is_sending = True
        self.failure_event: Callable[[RequestError], tuple[object, str]] = _error_event
        """The last event of a stream that fails, and its name. A route may replace it."""
        self.lingers = False
        """Whether an error went out before the body was in, so that `linger` must follow."""

    async def body(self, limit: int) -> AsyncIterator[bytes]:
        size, patience = 0, SILENCE_SECONDS
        _check_size(self._declared_bytes, limit)
        while self._is_sending:
            began = time.monotonic()
            try:
                async with asyncio.timeout(patience):
                    message = await self._receive()
            except TimeoutError:
                self._is_sending = False
                rate = format_bytes(BODY_BYTES_A_SECOND)
                slow = f"the body stopped, or fell {SILENCE_SECONDS:g} s behind {rate} a second"
                raise RequestError(slow, "request_timeout", 408) from None
            if message["type"] == "http.disconnect":
                raise HungUp
            chunk, self._is_sending = message.get("body", b""), message.get("more_body", False)
            earned = len(chunk) / BODY_BYTES_A_SECOND - (time.monotonic() - began)
            patience = min(SILENCE_SECONDS, patience + earned)
            size += len(chunk)
            _check_size(size, limit)
            yield chunk

    async def hang_up(self) -> NoReturn:
        """Raises HungUp when the client goes. Call it only once the body has been read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass
        raise HungUp

    async def send_json(
        self, value: object, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        blobs: list[memoryview] = []

        def mark(blob: Blob) -> str:
            blobs.append(blob.content)
            return _BLOB_MARK

        around = msgspec.json.encode(value, enc_hook=mark).split(_BLOB_MARK.encode())
        size = sum(map(len, around)) + sum(-(-len(blob) // 3) * 4 for blob in blobs)
        own = {"content-type": "application/json", "content-length": str(size)}
        await self._start(status, {**own, **(headers or {})})
        if not blobs and size <= _SLICE_BYTES:
            await self._write(around[0], more=self.lingers)
            return
        try:
            async with asyncio.timeout(SILENCE_SECONDS + size / REPLY_BYTES_A_SECOND):
                for content in _slices(around, blobs):
                    await self._write(content, more=True)
                    await asyncio.sleep(0)  # a fast reader would never let other requests run
        except TimeoutError:
            await self._abort()
        await self._write(b"", more=self.lingers)

    async def send_text(self, text: str, headers: Mapping[str, str]) -> None:
        body = text.encode()
        own = {"content-type": "text/plain; charset=utf-8", "content-length": str(len(body))}
        await self._start(200, {**own, **headers})
        await self._write(body, more=False)

    async def send_bytes(self, content: bytes, headers: Mapping[str, str]) -> None:
        """The next part of a file, which `end_events` ends. A failure closes the connection."""
        if not self._started:
            await self._start(200, {**headers, "x-accel-buffering": "no"})
        await self._write(content, more=True)

    async def send_event(self, value: object, name: str = "") -> None:
        head = f"event: {name}\ndata: ".encode() if name else b"data: "
        await self._stream(head + _encode(value) + b"\n\n")

    async def send_comment(self) -> None:
        await self._stream(b": waiting\n\n")

    async def end_events(self, done: bool = True) -> None:
        await self._write(b"data: [DONE]\n\n" if done else b"", more=False)

    async def fail(self, error: RequestError) -> None:
        """A stream that has begun ends in an error event and no [DONE], never as if complete."""
        if self._streaming:
            await self.send_event(*self.failure_event(error))
            await self._write(b"", more=False)
        elif not self._started:
            self.lingers = self._is_sending
            await self.send_json(error_body(error), error.status, error_headers(error))
        else:
            await self._abort()

    async def linger(self) -> None:
        """Discard the rest of the body, and only then end the reply.

        Most clients read nothing until they have sent all, and would see only a broken pipe.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await self._receive()).get("more_body"):
                    pass
        await self._write(b"", more=False)

    async def _stream(self, content: bytes) -> None:
        if not self._streaming:
            self._streaming = True
            await self._start(200, _EVENT_STREAM)
        await self._write(content, more=True)

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        self._started = True
        pairs = {**self._own_headers(), **headers}.items()
        raw = [(name.encode(), value.encode()) for name, value in pairs]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def _write(self, content: bytes, more: bool) -> None:
        """It waits while the client is behind. The kernel drops one that reads nothing."""
        await self._send({"type": "http.response.body", "body": content, "more_body": more})

    async def _abort(self) -> NoReturn:
        """End a reply that cannot be finished. Closing would wait for the client to read it."""
        self._scope["state"][ABORT]()
        await self.hang_up()


def _error_event(error: RequestError) -> tuple[object, str]:
    return error_body(error), ""


def _slices(around: list[bytes], blobs: list[memoryview]) -> Iterator[bytes]:
    for text, blob in zip(around, [*blobs, memoryview(b"")], strict=True):
        for at in range(0, len(text), _SLICE_BYTES):
            yield text[at : at + _SLICE_BYTES]
        for at in range(0, len(blob), _SLICE_BYTES):
            yield pybase64.b64encode(blob[at : at + _SLICE_BYTES])


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        found = f"the body has {format_bytes(size)} or more"
        raise over_limit(found, format_bytes(limit), "max_body_bytes", 413)
