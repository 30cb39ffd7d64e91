"""Where the CPU time for a sound goes: each stage alone, on what the stage before it made."""

from collections import deque
from collections.abc import Callable
from pathlib import Path

import av
from msgspec.structs import replace

from benchmarks.media import ours
from omnipipe.media.audio import decoder as audio
from omnipipe.media.audio.mel import log_mel
from omnipipe.media.targets import AudioTarget


def stages(path: Path) -> dict[str, Callable[[], object]]:
    (decoding,) = ours.plan(path, "audio").decodings
    target = decoding.target
    assert isinstance(target, AudioTarget)
    with av.open(path) as container:
        rate = container.streams.audio[0].rate
    as_recorded = replace(target, rate=rate, samples=target.samples * rate // target.rate)
    recorded = [(rate, block) for block in audio.decode(path, as_recorded, None, ours.LIMITS)]
    heard = list(audio.decode(path, target, None, ours.LIMITS))
    return {
        "hashing, probing and planning": lambda: ours.plan(path, "audio"),
        "decoding to mono": lambda: deque(audio.decode(path, as_recorded, None, ours.LIMITS), 0),
        "resampling": lambda: deque(audio.resampled(recorded, target.rate), 0),
        "log-mel features": lambda: log_mel(heard, target),
    }
