import asyncio
import base64
import contextlib
import json

from calls import KEY, scenarios
from harness import MODEL, RESPONSES_TOOLS, run
from openai import AsyncOpenAI


async def record(call, caller):
    async for sound in caller.microphone():
        await call.input_audio_buffer.append(audio=base64.b64encode(sound).decode())


async def play(waiting, caller):
    while True:
        await caller.play(await waiting.get())


async def listen(call, caller, tasks):
    item_id = playing = None
    async for event in call:
        match event.type:
            case "response.output_audio.delta":
                if event.item_id != item_id:
                    item_id, start, waiting = event.item_id, caller.played_seconds, asyncio.Queue()
                    tasks.append(playing := asyncio.create_task(play(waiting, caller)))
                waiting.put_nowait(base64.b64decode(event.delta))
            case "input_audio_buffer.speech_started" if playing and playing.cancel():
                heard = int(1000 * (caller.played_seconds - start))
                await call.conversation.item.truncate(
                    item_id=item_id, content_index=0, audio_end_ms=heard
                )
            case "response.output_audio_transcript.done":
                caller.answers.append(event.transcript)
            case "conversation.item.input_audio_transcription.completed":
                caller.transcripts.append(event.transcript)
            case "response.done":
                for item in event.response.output:
                    if item.type == "function_call":
                        output = caller.get_weather(**json.loads(item.arguments))
                        result = {"type": "function_call_output", "call_id": item.call_id}
                        await call.conversation.item.create(item=result | {"output": output})
                        await call.response.create()


@contextlib.asynccontextmanager
async def connected(caller):
    client = AsyncOpenAI(api_key=KEY, base_url=caller.url.replace("ws", "http", 1))
    async with client.realtime.connect(model=MODEL) as call:
        audio = {"input": {"transcription": {"model": "whisper-1"}}}
        await call.session.update(
            session={"type": "realtime", "tools": RESPONSES_TOOLS, "audio": audio}
        )
        tasks = [asyncio.create_task(record(call, caller))]
        tasks.append(asyncio.create_task(listen(call, caller, tasks)))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()


run(*scenarios(connected))
