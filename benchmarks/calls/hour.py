"""An hour-long call with a camera frame a second, fed as fast as the server takes it."""

import statistics
import time
from typing import NamedTuple

from benchmarks.calls.turns import BYTES_A_MS, answered, call, sentence
from benchmarks.harness.processes import family
from benchmarks.rows import Row
from omnipipe.protocol.units import MiB
from testbed import samples
from testbed.caller import Caller, b64, frame
from testbed.stack import Stack, Tier

CONTEXT = 8192
CACHE = "32Mi"
"""Small enough for the thinker's caches to fill early in the call."""

_SECONDS = 3600
_TURN_SECONDS = 20
_FRAME = (320, 192)
_LEVEL_TIME, _LEVEL_MEMORY = 1.1, 1.05


class _Sample(NamedTuple):
    turn_ms: float
    first_audio_ms: float
    prefilled: float
    preprocessor_mib: float
    thinker_mib: float


def measure(stack: Stack) -> list[Row]:
    """The call's last third against its second, by when the context and the caches are full."""
    taken, lengths = [], []
    with call(stack, {"type": "server_vad"}) as caller:
        for start in range(0, _SECONDS, _TURN_SECONDS):
            began = time.perf_counter()
            turn = answered(caller, _feed(caller, start))
            whole_ms = 1000 * (time.perf_counter() - began)
            memory = map(_resident_mib, (stack.preprocessor, stack.thinker))
            taken.append(_Sample(whole_ms, turn.first_audio_ms, turn.prefilled, *memory))
            lengths.append(turn.prompt_tokens)
    third = len(taken) // 3
    assert lengths[:third] != sorted(lengths[:third]), "the context did not fill in the first third"
    earlier, later = (
        _Sample(*map(statistics.mean, zip(*part, strict=True)))
        for part in (taken[third : 2 * third], taken[2 * third :])
    )
    rows = (
        ("mean time for a turn, its frames and its audio", "ms", _LEVEL_TIME),
        ("mean time to first audio", "ms", _LEVEL_TIME),
        ("mean tokens prefilled for a turn", "tokens", _LEVEL_TIME),
        ("the preprocessor's memory, with its workers", "MiB", _LEVEL_MEMORY),
        ("the thinker's memory, with SGLang", "MiB", _LEVEL_MEMORY),
    )
    return [
        Row(f"{name}, minutes 40 to 60", unit, [ours], 1 / level, [theirs], "minutes 20 to 40")
        for (name, unit, level), ours, theirs in zip(rows, later, earlier, strict=True)
    ]


def _feed(caller: Caller, start: int) -> float:
    """Silence, a sentence, and the second that ends it. Says when that last second was sent."""
    second = 1000 * BYTES_A_MS
    audio = sentence().rjust((_TURN_SECONDS - 1) * second, b"\0") + bytes(second)
    for index in range(_TURN_SECONDS):
        picture = samples.quartered(*_FRAME)
        picture.paste(tuple((start + index).to_bytes(3)), (0, 0, 16, 16))
        caller.add(frame(samples.encoded(picture, "PNG")))
        sent = time.perf_counter()
        caller.send("input_audio_buffer.append", audio=b64(audio[index * second :][:second]))
    return sent


def _resident_mib(tier: Tier) -> float:
    return sum(process.memory_info().rss for process in family(tier)) / MiB
