"""Accumulating an answer takes linear time."""

import time

import numpy as np

from benchmarks.rows import Row, table
from omnipipe.preprocessor.output.accumulator import Accumulator
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import array_of
from omnipipe.protocol.exchange import Array

_RUNS = 9
_TIMES = 10
_MOST_TIMES_THE_COST = 12
_FEW_CHUNKS = 400
"""Ten times as many frames of speech make the longest spoken answer."""


def _chunk() -> dict[str, object]:
    """A token with a frame of speech and a row of hidden states, in Qwen3-Omni's sizes."""
    outputs = {
        "audio": array_of("audio", Array("float32", (1920,), np.ones(1920, "<f4").tobytes())),
        "sample_rate": 24_000,
        "codec_frames": array_of("codec_frames", Array("int32", (1, 16), bytes(4 * 16))),
        "hidden_states": array_of("hidden_states", Array("float32", (1, 2048), bytes(4 * 2048))),
    }
    return Delta("word ", [1], outputs=outputs).chunks()


def _milliseconds(answers: list[list[dict[str, object]]]) -> float:
    """The mean for one answer. All are kept, so that either size writes as much fresh memory."""
    began, wholes = time.thread_time(), []
    for chunks in answers:
        accumulator = Accumulator()
        for chunk in chunks:
            accumulator.add(chunk)
        wholes.append(accumulator.whole())
    return (time.thread_time() - began) * 1000 / len(answers)


def measure() -> list[Row]:
    many = [_chunk() for _ in range(_FEW_CHUNKS * _TIMES)]
    few = [many[at : at + _FEW_CHUNKS] for at in range(0, len(many), _FEW_CHUNKS)]
    _, *runs = [(_milliseconds([many]), _milliseconds(few)) for _ in range(_RUNS + 1)]
    return [
        Row(
            f"accumulating {len(many)} chunks",
            "CPU-ms",
            [ours for ours, _ in runs],
            1 / _MOST_TIMES_THE_COST,
            [baseline for _, baseline in runs],
            f"{_FEW_CHUNKS} chunks",
        )
    ]


if __name__ == "__main__":
    print(table(measure()))
