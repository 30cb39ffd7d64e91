"""Which process spends a video's CPU time, which is what bounds the rates on shared cores."""

import asyncio

from benchmarks.harness import workloads
from benchmarks.harness.client import Endpoint
from benchmarks.harness.processes import cpu_seconds, cpu_seconds_of
from benchmarks.rows import Row
from testbed.stack import Stack

_PROCESSES = (
    "the workers",
    "the preprocessor's main process",
    "the thinker, encoders included",
    "SGLang's scheduler",
)


def by_process(stack: Stack, endpoint: Endpoint, rounds: int, at_once: int) -> list[Row]:
    def clocks() -> list[float]:
        front, back = (cpu_seconds_of(t.process.pid) for t in (stack.preprocessor, stack.thinker))
        workers, scheduler = cpu_seconds(stack.preprocessor), cpu_seconds(stack.thinker)
        return [workers - front, front, back, scheduler - back]

    def spent(turns: int) -> list[float]:
        talks = (workloads.turns(turns, workloads.video()) for _ in range(at_once))
        bodies = [[endpoint.body(messages, 1) for messages in talk] for talk in talks]
        before = clocks()
        asyncio.run(endpoint.converse(bodies, at_once))
        return [1000 * (now - was) / at_once for now, was in zip(clocks(), before, strict=True)]

    return [
        Row(f"CPU for {name}: {process}", "ms", values, None)
        for name, turns in (("a new video", 1), ("five turns", 5))
        for process, *values in zip(_PROCESSES, *(spent(turns) for _ in range(rounds)), strict=True)
    ]
