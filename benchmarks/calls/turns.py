"""How soon a turn is answered, and how soon an answer is interrupted."""

import contextlib
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.rows import Row
from omnipipe.preprocessor.api.realtime.listening.detection import FRAME_MS, TAIL_MS
from testbed.caller import Caller, b64, message
from testbed.samples.speech import silence, spoken
from testbed.stack import Stack

AUDIO_DELTA = "response.output_audio.delta"
BYTES_A_MS = 48

_ROUNDS = 9
_LATE_TURN = 30
_LATE_TURN_ROUNDS = 31
"""More rounds, since the noise between them is larger than the margin to the target."""
_TOKENS, _FRAMES = 12, 8
_SILENCE_MS = 500
_takes = itertools.count()


class Turn(NamedTuple):
    prefilled: int
    prompt_tokens: int
    first_audio_ms: float
    item_id: str


def sentence(name: str = "story") -> bytes:
    """No cache has seen it."""
    return bytes(spoken(name, take=next(_takes)))


def call(stack: Stack, detection: dict[str, Any] | None, frames: int = _FRAMES) -> Caller:
    audio = {"input": {"turn_detection": detection}, "output": {"max_frames": frames}}
    session = {"audio": audio, "temperature": 0, "max_output_tokens": _TOKENS}
    return Caller(stack.url, instructions="Answer briefly.", **session)


def answered(caller: Caller, since: float) -> Turn:
    item_id = caller.until(AUDIO_DELTA)[-1]["item_id"]
    waited = 1000 * (time.perf_counter() - since)
    usage = caller.answer().usage
    caller.events.clear()
    length = usage["input_tokens"]
    return Turn(length - usage["input_token_details"]["cached_tokens"], length, waited, item_id)


def late_turn(stack: Stack) -> list[Row]:
    """Each round has two calls, which take their measured turns one straight after the other."""

    def take(caller: Caller) -> Turn:
        caller.send("input_audio_buffer.append", audio=b64(sentence()))
        caller.update()  # by its reply, the audio is in the buffer
        began = time.perf_counter()
        caller.send("input_audio_buffer.commit")
        caller.send("response.create")
        turn = answered(caller, began)
        # Random text is not tokenised as it was written, so each turn would prefill another amount.
        caller.send("conversation.item.delete", item_id=turn.item_id)
        caller.add(message({"type": "output_text", "text": "Here is one."}, role="assistant"))
        return turn

    early, late = [], []
    for _ in range(_LATE_TURN_ROUNDS):
        with call(stack, None) as long, call(stack, None) as short:
            for caller in [*[long] * (_LATE_TURN - 1), short]:
                take(caller)
            early.append(take(short))
            late.append(take(long))
    (prefilled, lengths, waits, _), (early_prefilled, _, early_waits, _) = (
        zip(*each, strict=True) for each in (late, early)
    )
    at, target = f"at turn {_LATE_TURN}", 1 / 1.3
    return [
        Row(f"tokens prefilled {at}", "tokens", prefilled, target, early_prefilled, "turn 2"),
        Row(f"the whole prompt {at}", "tokens", lengths, None),
        Row(f"time to first audio {at}", "ms", waits, target, early_waits, "turn 2"),
    ]


def head_start(stack: Stack) -> list[Row]:
    ours, theirs = [], []
    for _ in range(_ROUNDS):
        with call(stack, {"type": "server_vad", "silence_duration_ms": _SILENCE_MS}) as caller:
            with ThreadPoolExecutor(1) as microphone:
                sending = microphone.submit(_speak, caller, sentence() + silence(1))
                start = caller.until("input_audio_buffer.speech_started")[-1]["audio_start_ms"]
                end = caller.until("input_audio_buffer.speech_stopped")[-1]["audio_end_ms"]
                caller.until(AUDIO_DELTA)
                heard = time.perf_counter()
            caller.answer()
        closed = sending.result()[(end - TAIL_MS + _SILENCE_MS - 1) // FRAME_MS]
        ours.append(1000 * (heard - closed))
        clip = (sentence() + silence(1))[BYTES_A_MS * start : BYTES_A_MS * end]
        theirs.append(_first_audio_over_http(stack, clip))
    measure = "end of the closing silence to first audio"
    return [Row(measure, "ms", ours, 2, theirs, "the same turn sent over HTTP then")]


def barge_in(stack: Stack) -> list[Row]:
    chunks = []
    for _ in range(_ROUNDS):
        with call(stack, {"type": "server_vad"}, frames=4096) as caller:
            caller.write("Tell me a story.")
            caller.send("response.create")
            caller.until(AUDIO_DELTA)
            with ThreadPoolExecutor(1) as microphone:
                microphone.submit(_speak, caller, sentence("stop")[: 600 * BYTES_A_MS])
                caller.until("input_audio_buffer.speech_started")
                answer = caller.answer()
            assert answer.status == "cancelled", "the answer ended before it was interrupted"
            with contextlib.suppress(TimeoutError):
                while True:
                    answer.events.append(caller.read(timeout=0.2))
            chunks.append(sum(event["type"] == AUDIO_DELTA for event in answer.events))
    return [Row("audio of an interrupted answer after speech is detected", "chunks", chunks, 1)]


def _speak(caller: Caller, audio: bytes) -> list[float]:
    """Sends it in real time, a frame of the detector at a time, and says when each was sent."""
    began, size, times = time.perf_counter(), FRAME_MS * BYTES_A_MS, []
    for count, at in enumerate(range(0, len(audio), size), 1):
        time.sleep(max(0, began + count * FRAME_MS / 1000 - time.perf_counter()))
        times.append(time.perf_counter())
        caller.send("input_audio_buffer.append", audio=b64(audio[at : at + size]))
    return times


def _first_audio_over_http(stack: Stack, clip: bytes) -> float:
    said = {"type": "input_audio", "input_audio": {"data": b64(clip), "format": "pcm16"}}
    messages = [
        {"role": "system", "content": "Answer briefly."},
        {"role": "user", "content": [said]},
    ]
    body = {"messages": messages, "temperature": 0, "max_tokens": _TOKENS, "stream": True}
    body |= {"modalities": ["text", "audio"], "audio": {"max_frames": _FRAMES}}
    content, waits = json.dumps(body), []
    began = time.perf_counter()
    with stack.preprocessor.http.stream("POST", "/v1/chat/completions", content=content) as reply:
        for line in reply.raise_for_status().iter_lines():
            if '"data":' in line:
                waits.append(1000 * (time.perf_counter() - began))
    return waits[0]
