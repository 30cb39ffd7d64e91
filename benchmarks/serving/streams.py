"""What text requests pay: for the preprocessor's hop, and for other requests' videos."""

import asyncio
import itertools
import os
import statistics
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import uvloop

from benchmarks.harness import workloads
from benchmarks.harness.client import Answer, Endpoint, session
from benchmarks.harness.processes import cpu_seconds, cpu_seconds_of, family, pinned
from benchmarks.rows import Row
from omnipipe.checkpoint import obtain
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import Turn
from omnipipe.protocol import wire
from omnipipe.protocol.exchange import End, Offer, Tokens
from omnipipe.protocol.prompt import Sampling
from omnipipe.protocol.settings import ModelSettings
from testbed.stack import Stack

_TEXT = "Tell me a story."
_MESSAGES = [{"role": "user", "content": _TEXT}]
_HOPS = 40
_STREAM_TOKENS = 800
_VIDEO_EVERY_SECONDS = 1.0


def hop(stack: Stack, checkpoint: Path, rounds: int) -> list[Row]:
    """Against the same prompt offered straight to the thinker."""
    found = obtain(ModelSettings(source=str(checkpoint)), weights=False)
    prompt = planner_for(found, None).plan([Turn("user", (_TEXT,))], 1, 1).prompt
    offer = Offer("direct", found.fingerprint, "", prompt, Sampling(1, temperature=0))
    endpoint = Endpoint(f"{stack.url}/v1", stack.model)
    body = endpoint.body(_MESSAGES, 1)

    async def added() -> float:
        async with session() as http:
            pairs = [
                ((await endpoint.ask(http, body)).first_token_ms, await _direct(stack, offer))
                for _ in range(_HOPS)
            ]
        return statistics.median(through - direct for through, direct in pairs)

    times, work = [], []
    for _ in range(rounds):
        before = cpu_seconds(stack.preprocessor)
        times.append(uvloop.run(added()))
        work.append(1000 * (cpu_seconds(stack.preprocessor) - before) / _HOPS)
    return [
        Row("time that the preprocessor adds to a text request's first token", "ms", times, 3),
        Row("the preprocessor's CPU for that whole request", "ms", work, None),
    ]


def relay(stack: Stack, rounds: int) -> Row:
    endpoint = Endpoint(f"{stack.url}/v1", stack.model)

    def rate() -> float:
        before = cpu_seconds(stack.preprocessor)
        answers = asyncio.run(endpoint.converse([[endpoint.body(_MESSAGES, 200)]] * 16, 16))
        tokens = sum(answer.completion_tokens for answer in answers)
        return tokens / (cpu_seconds(stack.preprocessor) - before)

    rates = [rate() for _ in range(rounds)]
    measure = "tokens relayed for each second of preprocessor CPU, 16 streams"
    return Row(measure, "/s", rates, 5000, better="higher")


def gaps(stack: Stack, endpoint: Endpoint, rounds: int) -> list[Row]:
    """The thinker has one core; the preprocessor and this client have the rest."""
    *front, back = sorted(os.sched_getaffinity(0))
    alone, beside, apart, work = [], [], [], []
    used = partial(cpu_seconds_of, stack.thinker.process.pid)
    threads = (thread.id for thread in psutil.Process(stack.thinker.process.pid).threads())
    encoders = max(threads, key=partial(os.getpriority, os.PRIO_PROCESS))  # the only nice one

    def new_videos() -> list[bytes]:
        return [endpoint.body(next(workloads.turns(1, workloads.video())), 1) for _ in "123"]

    with (
        pinned(family(stack.thinker), {back}),
        pinned([*family(stack.preprocessor), psutil.Process()], set(front)),
    ):
        for _ in range(rounds):
            first, second = new_videos(), new_videos()
            start = used()
            alone.append(asyncio.run(_worst_gap(endpoint, [])))
            middle = used()
            beside.append(asyncio.run(_worst_gap(endpoint, first)))
            work.append(1000 * (used() - middle - (middle - start)) / len(first))
            os.sched_setaffinity(encoders, front)
            apart.append(asyncio.run(_worst_gap(endpoint, second)))
            os.sched_setaffinity(encoders, {back})
    measure = "p99 gap between a text stream's tokens while videos arrive"
    return [
        Row(measure, "ms", beside, 1 / 1.5, alone, "no videos"),
        Row(f"{measure}, encoders off the engine's core", "ms", apart, 1 / 1.5, alone, "no videos"),
        Row(
            "CPU that receiving a video and encoding it take on the engine's core", "ms", work, None
        ),
    ]


async def _worst_gap(endpoint: Endpoint, videos: Sequence[bytes]) -> float:
    async def arrive(number: int) -> Answer:
        await asyncio.sleep((number + 0.1) * _VIDEO_EVERY_SECONDS)
        return await endpoint.ask(http, videos[number])

    async with session() as http:
        story = endpoint.ask(http, endpoint.body(_MESSAGES, _STREAM_TOKENS))
        stream, *others = await asyncio.gather(story, *map(arrive, range(len(videos))))
    prefills = [(other.tokens[0] - other.stages["prefill"], other.tokens[0]) for other in others]
    # Only the time in which videos were on their way counts, so that calm cannot dilute it.
    busy = [(other.sent, other.tokens[0]) for other in others] or [(stream.sent, stream.tokens[-1])]
    lengths = [
        1000 * (end - start)
        for start, end in itertools.pairwise(stream.tokens)
        if any(start < last and first < end for first, last in busy)
        and not any(start < last and first < end for first, last in prefills)
    ]
    return float(np.percentile(lengths, 99))


async def _direct(stack: Stack, offer: Offer) -> float:
    began = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.thinker.port)
    connection = wire.Connection(reader, writer, wire.TO_PREPROCESSOR)
    await connection.open_with(offer)
    while not isinstance(await connection.receive(), Tokens):
        pass
    took = time.perf_counter() - began
    while not isinstance(await connection.receive(), End):
        pass
    connection.abort()
    return 1000 * took
