import asyncio
import contextlib

from calls import KEY, RATE, scenarios
from harness import MODEL, run
from pipecat.frames.frames import InputAudioRawFrame, LLMRunFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.realtime.events import SessionProperties
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

SOUND = TransportParams(audio_in_enabled=True, audio_out_enabled=True)


class Microphone(BaseInputTransport):
    def __init__(self, caller):
        super().__init__(SOUND)
        self._caller = caller

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)
        self.create_task(self._record())

    async def _record(self):
        async for sound in self._caller.microphone():
            await self.push_audio_frame(InputAudioRawFrame(sound, RATE, 1))


class Speaker(BaseOutputTransport):
    def __init__(self, caller):
        super().__init__(SOUND)
        self._caller = caller

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        await self._caller.play(frame.audio)
        return True


@contextlib.asynccontextmanager
async def connected(caller):
    async def get_weather(params: FunctionCallParams, city: str):
        """The weather in a city."""
        await params.result_callback(caller.get_weather(city))

    session = SessionProperties(tools=[get_weather], audio={"input": {"transcription": {}}})
    settings = OpenAIRealtimeLLMService.Settings(model=MODEL, session_properties=session)
    model = OpenAIRealtimeLLMService(
        api_key=KEY, base_url=f"{caller.url}/realtime", settings=settings
    )
    user, assistant = LLMContextAggregatorPair(LLMContext(tools=[get_weather]))
    pipeline = Pipeline([Microphone(caller), user, model, Speaker(caller), assistant])
    rates = PipelineParams(audio_in_sample_rate=RATE, audio_out_sample_rate=RATE)
    worker = PipelineWorker(pipeline, params=rates)

    worker.add_event_handler("on_pipeline_error", lambda _, bad: caller.errors.append(bad.error))
    user.add_event_handler(
        "on_user_turn_message_added", lambda _, said: caller.transcripts.append(said.content)
    )
    assistant.add_event_handler(
        "on_assistant_turn_stopped", lambda _, said: caller.answers.append(said.content)
    )
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    # As in pipecat's examples, the model speaks first.
    await worker.queue_frame(LLMRunFrame())
    try:
        await caller.until(lambda: caller.played_seconds > 0.3)
        yield
    finally:
        await runner.cancel()
        await running


run(*scenarios(connected))
