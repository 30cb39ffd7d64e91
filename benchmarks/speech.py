"""Time to first audio and real-time factor of spoken answers, over HTTP.

`python -m benchmarks.speech` measures the same of the talker alone, with random weights.
"""

import argparse
import asyncio
import base64
import json
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.harness import workloads
from benchmarks.harness.client import Endpoint, session
from benchmarks.rows import Row
from omnipipe.thinker.talker.runner import TalkerRunner
from testbed import random_weights

CALLERS = (1, 8, 32)
_TEXT_TOKENS = 32
_PROMPT_TOKENS, _FRAMES = 500, 100
_PCM_BYTES_PER_SECOND = 2 * 24_000


@dataclass(frozen=True)
class SpokenAnswer:
    first_audio_ms: float
    real_time_factor: float
    """The time from the request to its last audio, over the audio's length. Under 1 keeps up."""


def measure(endpoint: Endpoint, callers: int, rounds: int, frames: int) -> list[Row]:
    """Each caller asks `rounds` times, each time as soon as its last answer has ended."""

    async def call(http: aiohttp.ClientSession) -> list[SpokenAnswer]:
        return [await _ask(endpoint, http, frames) for _ in range(rounds)]

    async def call_together() -> list[SpokenAnswer]:
        async with session() as http:
            calls = await asyncio.gather(*(call(http) for _ in range(callers)))
        return [answer for answers in calls for answer in answers]

    began = time.perf_counter()
    answers = asyncio.run(call_together())
    rate, load = len(answers) / (time.perf_counter() - began), f"{callers} at once"
    return [
        Row(f"time to first audio, {load}", "ms", [a.first_audio_ms for a in answers], None),
        Row(f"real-time factor, {load}", "×", [a.real_time_factor for a in answers], None),
        Row(f"spoken answers a second, {load}", "/s", [rate], None, better="higher"),
    ]


async def _ask(endpoint: Endpoint, http: aiohttp.ClientSession, frames: int) -> SpokenAnswer:
    body = endpoint.body(
        next(workloads.turns(1)),
        _TEXT_TOKENS,
        ignore_eos=True,
        modalities=["text", "audio"],
        audio={"format": "pcm16", "max_frames": frames},
    )
    sent, arrivals, nbytes = time.perf_counter(), [], 0
    async with http.post(f"{endpoint.url}/chat/completions", data=body) as response:
        if response.status != 200:
            raise RuntimeError(
                f"{endpoint.url} answered {response.status}: {await response.text()}"
            )
        async for line in response.content:
            event = json.loads(line.removeprefix(b"data: ")) if line.startswith(b"data: {") else {}
            if "error" in event:
                raise RuntimeError(f"{endpoint.url} failed: {event['error']}")
            for choice in event.get("choices", ()):
                if data := (choice["delta"].get("audio") or {}).get("data"):
                    arrivals.append(time.perf_counter() - sent)
                    nbytes += len(base64.b64decode(data))
    if not nbytes:
        raise RuntimeError(f"{endpoint.url} gave an answer with no audio")
    return SpokenAnswer(1000 * arrivals[0], arrivals[-1] * _PCM_BYTES_PER_SECOND / nbytes)


async def _speak(runner: TalkerRunner) -> tuple[float, float]:
    """The seconds until the first sound, and the seconds taken for each second of sound."""
    began, arrivals, samples = time.perf_counter(), [], 0
    async for chunk in random_weights.speak(runner, _PROMPT_TOKENS, _FRAMES):
        arrivals.append(time.perf_counter() - began)
        samples += len(chunk.samples)
    return arrivals[0], arrivals[-1] * runner.talker.sample_rate / samples


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--size", choices=("full", "tiny"), default="full")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        talker = random_weights.talker(Path(folder), options.device, options.size == "full")
    runner = TalkerRunner(talker, 65_536)
    await runner.warm_up()
    for callers in CALLERS:
        answers = await asyncio.gather(*(_speak(runner) for _ in range(callers)))
        first, factor = map(statistics.median, zip(*answers, strict=True))
        print(
            f"{callers} at once: first audio {1000 * first:.0f} ms, real-time factor {factor:.2f}"
        )


if __name__ == "__main__":
    asyncio.run(main())
