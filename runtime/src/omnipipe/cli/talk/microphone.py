"""A call through the default microphone and speaker."""

import asyncio
import base64
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from omnipipe.cli.talk.call import AUDIO_DELTA, RATE, Call, CallOptions, calling, failure_of
from omnipipe.cli.talk.playback import Playback
from omnipipe.protocol.errors import RequestError

_BLOCK_SAMPLES = RATE // 25
_INSTEAD = "Give sound files instead, as in: omnipipe talk question.wav --speak answer.wav"


async def talk(options: CallOptions, barge_in: bool) -> None:
    """Goes on until Ctrl-C."""
    playback, loop = Playback(), asyncio.get_running_loop()
    heard: asyncio.Queue[bytes] = asyncio.Queue()

    def exchange(recorded: Any, to_play: Any, *_: object) -> None:
        is_muted = playback.is_playing and not barge_in
        to_play[:] = playback.take(len(to_play))
        loop.call_soon_threadsafe(heard.put_nowait, bytes(len(recorded) if is_muted else recorded))

    with _sound_card(exchange):
        async with calling(options) as call:
            detection = {"type": "server_vad", "interrupt_response": barge_in}
            await call.set_up(listen=True, turn_detection=detection, speak=None)
            call.remark("speak now; Ctrl-C hangs up")
            sending = asyncio.create_task(_send(call, heard))
            try:
                await _play(call, playback, barge_in)
            finally:
                sending.cancel()


async def _send(call: Call, heard: asyncio.Queue[bytes]) -> NoReturn:
    while True:
        await call.append(await heard.get())


async def _play(call: Call, playback: Playback, barge_in: bool) -> NoReturn:
    while True:
        event = await call.receive()
        if event["type"] == AUDIO_DELTA:
            playback.add(event["item_id"], base64.b64decode(event["delta"]))
        elif event["type"] == "response.done":
            playback.end_answer()
            if failure := failure_of(event):
                call.remark(f"{failure}; the call goes on")
        elif event["type"] == "error":
            call.remark(event["error"]["message"])
        elif event["type"] == "input_audio_buffer.speech_started" and barge_in:
            for item_id, heard_ms in playback.stop().items():
                cut = {"item_id": item_id, "content_index": 0, "audio_end_ms": heard_ms}
                await call.send("conversation.item.truncate", **cut)
                call.remark(f"interrupted after {heard_ms / 1000:.1f} s")


@contextlib.contextmanager
def _sound_card(exchange: Callable[..., None]) -> Iterator[None]:
    try:
        import sounddevice
    except OSError:
        message = "the PortAudio library is not installed (on Debian: libportaudio2)"
        raise RequestError(f"{message}. {_INSTEAD}") from None
    try:
        stream = sounddevice.RawStream(
            RATE, _BLOCK_SAMPLES, channels=1, dtype="int16", callback=exchange
        )
    except sounddevice.PortAudioError as error:
        raise RequestError(f"no microphone and speaker opened ({error}). {_INSTEAD}") from None
    with stream:
        yield
