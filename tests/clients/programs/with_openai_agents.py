import wave

import harness as h
import numpy as np
from agents import (
    Agent,
    Runner,
    function_tool,
    set_default_openai_client,
)
from agents.voice import (
    AudioInput,
    OpenAIVoiceModelProvider,
    SingleAgentVoiceWorkflow,
    SingleAgentWorkflowCallbacks,
    TTSModel,
    VoicePipeline,
    VoicePipelineConfig,
)
from openai import AsyncOpenAI

TOOLS = [function_tool(h.find_city), function_tool(h.get_weather)]


def _agent(url, **settings):
    set_default_openai_client(AsyncOpenAI(base_url=url), use_for_tracing=False)
    return Agent(name="assistant", model=h.MODEL, **settings)


async def text():
    return (await Runner.run(_agent(h.SEEING), h.CAPITAL)).final_output


async def image():
    return (await Runner.run(_agent(h.SEEING), h.user(h.INPUT_ABOUT_PHOTO))).final_output


async def structured():
    agent = _agent(h.SEEING, output_type=h.Sighting)
    return (await Runner.run(agent, h.user(h.INPUT_ABOUT_PHOTO))).final_output.model_dump()


async def tools():
    return (await Runner.run(_agent(h.CALLING, tools=TOOLS), h.WEATHER)).final_output


async def streamed_tools():
    result = Runner.run_streamed(_agent(h.CALLING, tools=TOOLS), h.WEATHER)
    async for _ in result.stream_events():
        pass
    return result.final_output


class _Listener(SingleAgentWorkflowCallbacks, TTSModel):
    """Stands where an application's own speech synthesiser would, and notes what passes."""

    model_name = "listener"
    heard = spoken = ""

    def on_run(self, workflow, transcription):
        self.heard = transcription

    async def run(self, text, settings):
        self.spoken += text + " "
        yield bytes(4800)


async def _converse(listener, **models):
    with wave.open(str(h.SOUND)) as file:
        sound = AudioInput(np.frombuffer(file.readframes(-1), np.int16), file.getframerate())
    workflow = SingleAgentVoiceWorkflow(_agent(h.CALLING, tools=TOOLS), listener)
    provider = OpenAIVoiceModelProvider(openai_client=AsyncOpenAI(base_url=h.HEARING))
    config = VoicePipelineConfig(model_provider=provider, tracing_disabled=True)
    pipeline = VoicePipeline(workflow=workflow, stt_model=h.MODEL, config=config, **models)
    events = [event async for event in (await pipeline.run(sound)).stream()]
    return sum(len(event.data) for event in events if event.type == "voice_stream_event_audio")


async def voice():
    await _converse(listener := _Listener(), tts_model=listener)
    return {"heard": listener.heard, "spoken": listener.spoken}


async def voice_with_its_own_speech():
    """The number of samples that the pipeline's own speech step gave."""
    return await _converse(_Listener(), tts_model=h.MODEL)


h.run(text, image, structured, tools, streamed_tools, voice, voice_with_its_own_speech)
