import asyncio
import contextlib
import time

from calls import KEY, RATE, scenarios
from harness import MODEL, run
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.utils import http_context
from livekit.agents.voice import io
from livekit.plugins.openai.realtime import RealtimeModel


class Microphone(io.AudioInput):
    def __init__(self, caller):
        super().__init__(label="microphone")
        self._frames = caller.microphone()

    async def __anext__(self):
        sound = await anext(self._frames)
        return rtc.AudioFrame(sound, RATE, 1, len(sound) // 2)


class Speaker(io.AudioOutput):
    """Plays one answer at a time, and says how far it got, as a room's output does."""

    def __init__(self, caller):
        abilities = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="speaker", capabilities=abilities, sample_rate=RATE)
        self._caller = caller
        self._playing = None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._playing:
            self._waiting = asyncio.Queue()
            self._playing = asyncio.create_task(self._play(self._waiting))
            self.on_playback_started(created_at=time.time())
        self._waiting.put_nowait(bytes(frame.data))

    def flush(self):
        super().flush()
        if self._playing:
            self._waiting.put_nowait(None)

    def clear_buffer(self):
        if self._playing:
            self._playing.cancel()

    async def _play(self, waiting):
        start, interrupted = self._caller.played_seconds, True
        try:
            while (sound := await waiting.get()) is not None:
                await self._caller.play(sound)
            interrupted = False
        finally:
            self._playing = None
            played = self._caller.played_seconds - start
            self.on_playback_finished(playback_position=played, interrupted=interrupted)


@contextlib.asynccontextmanager
async def connected(caller):
    @function_tool
    async def get_weather(city: str) -> str:
        """The weather in a city."""
        return caller.get_weather(city)

    def note(event):
        if event.item.type == "message":
            record = caller.answers if event.item.role == "assistant" else caller.transcripts
            record.append(event.item.text_content or "")

    model = RealtimeModel(model=MODEL, api_key=KEY, base_url=caller.url)
    async with http_context.open(), AgentSession(llm=model) as session:
        session.input.audio, session.output.audio = Microphone(caller), Speaker(caller)
        session.on("conversation_item_added", note)
        session.on("error", lambda event: caller.errors.append(str(event.error)))
        await session.start(Agent(instructions="Be brief.", tools=[get_weather]))
        yield


run(*scenarios(connected))
