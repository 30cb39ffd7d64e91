"""How many calls one core of a preprocessor can listen to."""

import contextlib
import json
import time

from benchmarks.calls.turns import BYTES_A_MS, call, sentence
from benchmarks.harness.processes import cpu_seconds
from benchmarks.rows import Row
from testbed.caller import b64
from testbed.samples.speech import silence
from testbed.stack import Stack

_CALLS = 60
_APPEND_MS = 20
_ROUNDS = 5


def calls_for_a_core(stack: Stack) -> Row:
    """All callers speak a turn at once, in real time. It is committed, but not answered."""
    audio, size = sentence() + silence(1), _APPEND_MS * BYTES_A_MS
    appends = [
        json.dumps({"type": "input_audio_buffer.append", "audio": b64(audio[at : at + size])})
        for at in range(0, len(audio), size)
    ]
    heard_seconds, counts = _CALLS * len(audio) / BYTES_A_MS / 1000, []
    with contextlib.ExitStack() as calls:
        detection = {"type": "server_vad", "create_response": False}
        callers = [calls.enter_context(call(stack, detection)) for _ in range(_CALLS)]
        for _ in range(_ROUNDS):
            before, began = cpu_seconds(stack.preprocessor), time.perf_counter()
            for count, append in enumerate(appends):
                time.sleep(max(0, began + count * _APPEND_MS / 1000 - time.perf_counter()))
                for caller in callers:
                    caller.socket.send(append)
            for caller in callers:
                caller.until("input_audio_buffer.committed")
                caller.update()  # by its reply, all the audio has been heard
            counts.append(heard_seconds / (cpu_seconds(stack.preprocessor) - before))
    measure = "calls that one preprocessor core listens to in real time"
    return Row(measure, "calls", counts, 60, better="higher")
