"""What the programs that hold live calls share: a caller, and a wiretap that checks every event."""

import asyncio
import contextlib
import json
import os
import time
from pathlib import Path

import websockets
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

RATE = 24_000
FRAME_SECONDS = 0.02
FRAME_BYTES = round(2 * RATE * FRAME_SECONDS)
KEY = os.environ["OPENAI_API_KEY"]
_ECHO_SECONDS = 3.5
"""LiveKit Agents mutes the caller for the first 3 s of a call's speech, against echoes."""
_SERVER_EVENT = TypeAdapter(RealtimeServerEvent)


class Caller:
    """Speaks in real time, and notes what the framework hands to the application."""

    def __init__(self):
        self.url = None
        self.played_seconds = 0.0
        self.answers, self.transcripts, self.cities, self.errors = [], [], [], []
        self.received = []
        self._unsaid = b""

    def get_weather(self, city):
        self.cities.append(city)
        return "sleet"

    async def microphone(self):
        due = time.monotonic()
        while True:
            frame, self._unsaid = self._unsaid[:FRAME_BYTES], self._unsaid[FRAME_BYTES:]
            yield frame.ljust(FRAME_BYTES, b"\0")
            due += FRAME_SECONDS
            await asyncio.sleep(due - time.monotonic())

    async def play(self, sound):
        seconds = len(sound) / (2 * RATE)
        await asyncio.sleep(seconds)
        self.played_seconds += seconds

    async def with_a_tool(self):
        """Interrupts a story to ask about the weather, and then says thanks."""
        self._say("story")
        await self.until(lambda: self.played_seconds > _ECHO_SECONDS)
        self._say("weather")
        await self.until(lambda: any("sleet" in answer for answer in self.answers))
        self._say("thanks")
        await self.until(lambda: any("You heard" in answer for answer in self.answers))
        await self.until(lambda: len(self.transcripts) >= 3)  # the last may follow its answer

    async def interrupting(self):
        """Three turns, each of which begins once the answer before it has begun to play."""
        for name in ("story", "weather", "thanks"):
            turn = len(self._spoken_responses()) + 1
            self._say(name)
            await self.until(lambda: len(self._spoken_responses()) >= turn)  # noqa: B023
            enough = max(self.played_seconds + 0.3, _ECHO_SECONDS)
            await self.until(lambda: self.played_seconds > enough)  # noqa: B023

    def _say(self, name):
        self._unsaid = Path(f"{name}.pcm").read_bytes()

    def _spoken_responses(self):
        audio = (each for each in self.received if each["type"] == "response.output_audio.delta")
        return {each["response_id"] for each in audio}

    async def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert not self.errors, self.errors
            assert time.monotonic() < deadline, (self.played_seconds, self._log()[-20:])
            await asyncio.sleep(FRAME_SECONDS)

    def _log(self):
        return [each["type"] for each in self.received if not each["type"].endswith(".delta")]

    def report(self):
        for event in self.received:
            _SERVER_EVENT.validate_python(event)
        errors = [each["error"] for each in self.received if each["type"] == "error"]
        # LiveKit Agents also cancels an answer that speech has just cancelled, and expects this.
        errors = [each for each in errors if each["code"] != "response_cancel_not_active"]
        return {
            "answers": self.answers,
            "transcripts": self.transcripts,
            "cities": self.cities,
            "errors": self.errors + errors,
            "received": self._log(),
            "spoken_responses": len(self._spoken_responses()),
        }


@contextlib.asynccontextmanager
async def _tapped(server):
    """A caller whose URL leads to the server through a relay that changes nothing."""
    caller = Caller()

    async def forward(source, sink, record):
        with contextlib.suppress(websockets.ConnectionClosed):
            async for message in source:
                record.append(json.loads(message))
                await sink.send(message)
        await sink.close()

    async def relay(client):
        url = server.replace("http", "ws", 1).removesuffix("/v1") + client.request.path
        key = {"Authorization": client.request.headers["Authorization"]}
        async with websockets.connect(url, additional_headers=key, max_size=None) as far:
            await asyncio.gather(forward(client, far, []), forward(far, client, caller.received))

    async with websockets.serve(relay, "127.0.0.1", 0, max_size=None) as tap:
        caller.url = f"ws://127.0.0.1:{tap.sockets[0].getsockname()[1]}/v1"
        yield caller


def scenarios(connected):
    """`connected(caller)` is a context in which a framework holds the caller's call."""

    async def hold(server, conversation):
        async with _tapped(os.environ[server]) as caller, connected(caller):
            await conversation(caller)
        return caller.report()

    async def call_with_a_tool():
        return await hold("TALKING_URL", Caller.with_a_tool)

    async def call_with_the_tiny_model():
        return await hold("HEARING_URL", Caller.interrupting)

    return call_with_a_tool, call_with_the_tiny_model
