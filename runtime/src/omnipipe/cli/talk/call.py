"""The caller's end of `/v1/realtime`. It prints both sides of the conversation."""

import base64
import contextlib
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp

from omnipipe.cli.client import UNREACHABLE, api_root
from omnipipe.cli.terminal import printable
from omnipipe.protocol.errors import RequestError

RATE = 24_000
"""Sound goes both ways as 16-bit mono at this rate."""
BYTES_A_SECOND = 2 * RATE
AUDIO_DELTA = "response.output_audio.delta"
TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
NOT_TRANSCRIBED = "conversation.item.input_audio_transcription.failed"

Event = Mapping[str, Any]

_TEXT_DELTAS = ("response.output_text.delta", "response.output_audio_transcript.delta")
_APPEND_BYTES = 10 * BYTES_A_SECOND


@dataclass(frozen=True)
class CallOptions:
    server: str
    api_key: str
    model: str
    system: str
    voice: str
    max_tokens: int | None


class Call:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse, options: CallOptions) -> None:
        self._socket = socket
        self._options = options
        self._line_is_open = False

    async def set_up(
        self, *, listen: bool, turn_detection: Event | None, speak: bool | None
    ) -> None:
        """With `speak` None, the model speaks if it can."""
        options = self._options
        await self.until("session.created")
        heard: dict[str, object] = {"turn_detection": turn_detection}
        if listen:
            heard["transcription"] = {"model": "default"}
        audio = {"input": heard, "output": {"voice": options.voice} if options.voice else {}}
        session: dict[str, object] = {
            "type": "realtime",
            "audio": audio,
            "instructions": options.system,
            "max_output_tokens": options.max_tokens or "inf",
        }
        if speak is not None:
            session["output_modalities"] = ["audio" if speak else "text"]
        await self.send("session.update", session=session)
        await self.until("session.updated")

    async def send(self, kind: str, **fields: object) -> None:
        # If the server has closed the call, `receive` says why.
        with contextlib.suppress(ConnectionError):
            await self._socket.send_json({"type": kind, **fields})

    async def append(self, sound: bytes) -> None:
        for at in range(0, len(sound), _APPEND_BYTES):
            audio = base64.b64encode(sound[at : at + _APPEND_BYTES]).decode()
            await self.send("input_audio_buffer.append", audio=audio)

    async def receive(self) -> Event:
        """The next event, once its text is printed."""
        message = await self._socket.receive()
        if message.type is not aiohttp.WSMsgType.TEXT:
            raise RequestError(f"the call ended: {message.extra or 'the connection was lost'}")
        event: Event = message.json()
        kind = event["type"]
        if kind in _TEXT_DELTAS:
            start = "" if self._line_is_open else "model: "
            print(start + printable(event["delta"]), end="", flush=True)
            self._line_is_open = True
        elif kind == TRANSCRIBED:
            self.print_caller(event["transcript"])
        elif kind == NOT_TRANSCRIBED:
            self.remark(f"no transcript: {event['error']['message']}")
        elif kind == "response.done":
            self.end_line()
        return event

    async def until(self, *kinds: str) -> Event:
        """An `error` event on the way is raised."""
        while (event := await self.receive())["type"] not in kinds:
            if event["type"] == "error":
                raise RequestError(event["error"]["message"], event["error"]["code"])
        return event

    def print_caller(self, text: str) -> None:
        self.end_line()
        print(f"you: {printable(text.strip())}", flush=True)

    def remark(self, text: str) -> None:
        self.end_line()
        print(f"({printable(text)})", file=sys.stderr, flush=True)

    def end_line(self) -> None:
        if self._line_is_open:
            print(flush=True)
        self._line_is_open = False


def failure_of(done: Event) -> str | None:
    """Why the response of a `response.done` failed, if it did."""
    if done["response"]["status"] != "failed":
        return None
    error = done["response"]["status_details"]["error"]
    return f"the answer failed: {error.get('message') or error['code']}"


@contextlib.asynccontextmanager
async def calling(options: CallOptions) -> AsyncIterator[Call]:
    url = f"{api_root(options.server)}/realtime"
    headers = {"Authorization": f"Bearer {options.api_key}"} if options.api_key else {}
    params = {"model": options.model} if options.model else {}
    async with aiohttp.ClientSession() as session:
        try:
            # With a subprotocol a refusal comes as an event, whose message aiohttp can read.
            socket = await session.ws_connect(
                url, headers=headers, params=params, protocols=["realtime"], heartbeat=30
            )
        except aiohttp.WSServerHandshakeError as error:
            raise RequestError(f"{url} refused the call with HTTP {error.status}") from None
        except aiohttp.ClientError as error:
            message = f"no answer from {url}: {error}. Is the server running?"
            raise RequestError(message, UNREACHABLE, 503) from None
        async with socket:
            call = Call(socket, options)
            try:
                yield call
            finally:
                call.end_line()
