"""What a second question about a medium costs."""

import asyncio
from functools import partial

from benchmarks.harness import workloads
from benchmarks.harness.client import Endpoint
from benchmarks.harness.processes import cpu_seconds
from benchmarks.rows import Row
from benchmarks.serving import rates
from testbed.stack import Stack


def second_question(stack: Stack, rounds: int) -> list[Row]:
    endpoint = Endpoint(f"{stack.url}/v1", stack.model)

    def cost(body: bytes) -> list[float]:
        before = _counters(stack)
        asyncio.run(endpoint.converse([[body]], 1))
        return [after - was for after, was in zip(_counters(stack), before, strict=True)]

    talks = (workloads.turns(2, workloads.video(30)) for _ in range(rounds))
    costs = [[cost(endpoint.body(messages, 1)) for messages in talk] for talk in talks]
    first, second = (list(zip(*turn, strict=True)) for turn in zip(*costs, strict=True))
    name = "a second question about 30 s of 720p"
    return [
        Row(f"preprocessor CPU, {name}", "ms", second[0], 20, first[0], "the first question"),
        Row(f"pixels sent, {name}", "bytes", second[1], 0),
        Row(f"encoder output, {name}", "embeddings", second[2], 0),
    ]


def real_weights(ours: Endpoint, peer: Endpoint, rounds: int) -> list[Row]:
    """The peer always cuts a photo into tiles, which omnipipe does at `detail: high`."""
    load = rates.Load("a photo", partial(workloads.photo, detail="high"), 1, turns=2)
    runs = rates.alternate([ours, peer], load, rounds)

    def row(turn: int, measure: str, target: float) -> Row:
        own, other = ([run.answers[turn].first_token_ms for run in side] for side in runs)
        return Row(f"time to first token, SmolVLM2, {measure}", "ms", own, target, other, peer.name)

    return [row(0, "a new photo", 1), row(1, "a second question", 2)]


def arithmetic(endpoint: Endpoint) -> list[Row]:
    """How much of the wait is still the shrunken model's, with all that SGLang does around it."""

    def share(load: rates.Load) -> Row:
        (runs,) = rates.alternate([endpoint], load, 3)
        shares = [
            100
            * 1000
            * (answer.stages["towers"] + answer.stages["prefill"])
            / answer.first_token_ms
            for run in runs
            for answer in run.answers
        ]
        return Row(
            f"the encoders' and the engine's share of the time to first token, {load.name}",
            "%",
            shares,
            None,
        )

    loads = rates.Load("a photo", workloads.photo, 5), rates.Load("a video", workloads.video, 2)
    return [share(load) for load in loads]


def _counters(stack: Stack) -> list[float]:
    return [
        1000 * cpu_seconds(stack.preprocessor),
        stack.metrics("preprocessor")("omnipipe_wire_bytes_total"),
        stack.metrics("thinker")("omnipipe_tower_tokens_total"),
    ]
