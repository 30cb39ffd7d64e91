"""The whole preprocessor's CPU for a photo in a `data:` URL, beside the reference."""

import asyncio
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import checkpoint, workloads
from benchmarks.harness.client import Endpoint, Json
from benchmarks.harness.processes import cpu_seconds, cpu_seconds_of
from benchmarks.media import reference
from benchmarks.media.inputs import path_of
from benchmarks.media.speed import cpu_ms
from benchmarks.rows import Row, table
from omnipipe.pod import heap
from testbed.stack import Stack

_ROUNDS = 7
_PHOTOS = 12
_NAME = "a 1.2 MP JPEG in a `data:` URL"


def measure() -> list[Row]:
    """The reference has processes of its own, since page faults can be half of its time."""
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn) as plain,
        ProcessPoolExecutor(1, spawn, heap.reuse_freed_memory) as tuned,
    ):
        checkpoint.write(model := Path(folder))
        with Stack(model, thinker=["--engine=transformers", "--gpus=0"]) as stack:
            _, *runs = (_round(stack, (plain, tuned)) for _ in range(_ROUNDS + 1))
    whole, main, text, usual, best = zip(*runs, strict=True)
    workers = [both - own for both, own in zip(whole, main, strict=True)]
    name = f"the whole preprocessor's CPU, {_NAME}"
    return [
        Row(name, "ms", whole, 4, usual, reference.NAME),
        Row(name, "ms", whole, 4, best, "the same, with malloc set to keep freed memory"),
        Row("of which the main process: HTTP, parsing, planning and the reply", "ms", main, None),
        Row("of which the workers: probing, decoding and sending", "ms", workers, None),
        Row("the main process for the same request without its photo", "ms", text, None),
    ]


def _round(stack: Stack, references: Sequence[Executor]) -> tuple[float, ...]:
    """Milliseconds a request: in all, in the main process, with no photo, in each reference."""
    theirs = [process.submit(_reference_ms).result() for process in references]
    parts = [[workloads.part("image", "image/jpeg", _new_photo())] for _ in range(_PHOTOS)]
    _, text = _served_ms(stack, [[]] * _PHOTOS)
    return *_served_ms(stack, parts), text, *theirs


def _reference_ms() -> float:
    # On one core before torch loads, since threads that wait would be charged for.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    prepare = partial(reference.prepare, path_of("1.2mp.jpg"), "image")
    return statistics.mean(cpu_ms(prepare) for _ in range(_PHOTOS))


def _new_photo() -> bytes:
    """The media benchmark's photo, with a comment that no cache has seen."""
    photo = path_of("1.2mp.jpg").read_bytes()
    return photo[:2] + b"\xff\xfe\x00\x12" + os.urandom(16) + photo[2:]


def _served_ms(stack: Stack, media: Sequence[Sequence[Json]]) -> tuple[float, float]:
    def clocks() -> tuple[float, float]:
        return cpu_seconds(stack.preprocessor), cpu_seconds_of(stack.preprocessor.process.pid)

    endpoint = Endpoint(f"{stack.url}/v1", stack.model)
    bodies = [endpoint.body(next(workloads.turns(1, *parts)), 1) for parts in media]
    before = clocks()
    asyncio.run(endpoint.converse([bodies], 1))
    whole, main = (1000 * (a - b) / len(media) for a, b in zip(clocks(), before, strict=True))
    return whole, main


if __name__ == "__main__":
    print(table(measure()))
