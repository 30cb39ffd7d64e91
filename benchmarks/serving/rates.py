"""Request rates and times to first token, of one server or of two in alternation."""

import asyncio
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.harness import workloads
from benchmarks.harness.client import Answer, Endpoint, Json
from benchmarks.rows import Row

ANSWER_TOKENS = 1
"""On a CPU each further token would add the same SGLang step to both sides."""
_STREAM_TOKENS = 128
_SAME_SIZE = 0.02
"""Prompts whose lengths differ by a greater share were made from pictures of different sizes."""


@dataclass(frozen=True)
class Load:
    name: str
    medium: Callable[[], Json]
    conversations: int
    turns: int = 1
    at_once: int = 1


@dataclass(frozen=True)
class Run:
    answers: list[Answer]
    seconds: float

    @property
    def rate(self) -> float:
        return len(self.answers) / self.seconds

    @property
    def first_token_ms(self) -> float:
        return statistics.median(answer.first_token_ms for answer in self.answers)


def compare(ours: Endpoint, peer: Endpoint | None, rounds: int, at_once: int) -> list[Row]:
    def row(load: Load, target: float, rate: bool = False) -> Row:
        runs = alternate([ours, peer] if peer else [ours], load, rounds)
        values = [[run.rate if rate else run.first_token_ms for run in side] for side in runs]
        return Row(
            measure=f"{'requests a second' if rate else 'time to first token'}, {load.name}",
            unit="/s" if rate else "ms",
            ours=values[0],
            target=target if peer else None,
            baseline=values[1] if peer else (),
            against=peer.name if peer else "",
            better="higher" if rate else "lower",
        )

    photos, videos = "distinct 1.2 MP photos", f"distinct {workloads.VIDEO_SECONDS} s 720p videos"
    return [
        row(Load(photos, workloads.photo, 5), 2),
        row(Load(photos, workloads.photo, 6 * at_once, at_once=at_once), 2, rate=True),
        row(Load(videos, workloads.video, 2), 2),
        row(Load(videos, workloads.video, at_once, at_once=at_once), 6, rate=True),
        row(Load("five turns about a video", workloads.video, at_once, 5, at_once), 18, rate=True),
    ]


def generating(endpoint: Endpoint, rounds: int, at_once: int) -> Row:
    def rate() -> float:
        talks = [workloads.turns(1) for _ in range(at_once)]
        bodies = [[endpoint.body(next(talk), _STREAM_TOKENS, ignore_eos=True)] for talk in talks]
        began = time.perf_counter()
        answers = asyncio.run(endpoint.converse(bodies, at_once))
        return sum(answer.completion_tokens for answer in answers) / (time.perf_counter() - began)

    measure = f"tokens a second, answers of {_STREAM_TOKENS} tokens to text, {at_once} at once"
    return Row(measure, "/s", [rate() for _ in range(rounds)], None, better="higher")


def alternate(endpoints: Sequence[Endpoint], load: Load, rounds: int) -> list[list[Run]]:
    """Each endpoint's runs. In a round all get the same requests, and take turns to go first."""
    runs: list[list[Run]] = [[] for _ in endpoints]
    for number in range(rounds + 1):
        count = load.conversations if number else 1  # the first round only warms up
        talks = [list(workloads.turns(load.turns, load.medium())) for _ in range(count)]
        for side in range(len(endpoints))[:: 1 if number % 2 else -1]:
            runs[side].append(_run(endpoints[side], talks, load.at_once))
        lengths = [side[-1].answers[0].prompt_tokens for side in runs]
        if max(lengths) > min(lengths) * (1 + _SAME_SIZE):
            raise RuntimeError(f"{load.name}: the prompts have {lengths} tokens; match the sizes")
    return [side[1:] for side in runs]


def _run(endpoint: Endpoint, talks: Sequence[Sequence[list[Json]]], at_once: int) -> Run:
    bodies = [[endpoint.body(messages, ANSWER_TOKENS) for messages in talk] for talk in talks]
    began = time.perf_counter()
    answers = asyncio.run(endpoint.converse(bodies, at_once))
    return Run(answers, time.perf_counter() - began)
