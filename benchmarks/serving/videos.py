"""What a video costs each process, and what a second idle worker does for it."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.harness import checkpoint, servers, timed_thinker, workloads
from benchmarks.harness.client import Endpoint, Json
from benchmarks.harness.processes import cpu_seconds, cpu_seconds_of
from benchmarks.rows import Row
from testbed import needs, sglang_cpu
from testbed.stack import Tier

RELAYING = "7a0ab8d"
"""A commit at which one worker decodes a whole video, and the main process relays its pixels."""
ROUNDS = 3
_AT_ONCE = 4
_SMALL_FRAMES = {"video_max_pixels": 16 * 32 * 32, "video_min_pixels": 32 * 32}
"""With these the model's arithmetic takes next to nothing from the workers' cores."""
_requests = itertools.count(1)


@dataclass(frozen=True)
class Side:
    preprocessor: Tier
    thinker: Tier
    layers: Path


@dataclass(frozen=True)
class Spent:
    """Milliseconds for each video."""

    elapsed: float
    main_process: float
    preprocessor: float
    thinker_host: float


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        folder = Path(scratch)
        (model := folder / "model").mkdir()
        checkpoint.write(model)
        ours = running.enter_context(_tiers(model, folder / "ours", []))
        earlier = running.enter_context(_tiers(model, folder / "earlier", [_source(folder)]))
        flags = f"--thinkers={ours.thinker.address}", "--workers=1"
        alone = running.enter_context(Tier("preprocessor", model, *flags))
        return [*_relaying(ours, earlier), *_sharing(ours, replace(ours, preprocessor=alone))]


def _relaying(ours: Side, earlier: Side) -> list[Row]:
    against = "one worker, pixels relayed"
    now, then = _alternate([ours, earlier], 30, {})
    busy, was_busy = _alternate([ours, earlier], 15, _SMALL_FRAMES, 2 * _AT_ONCE)
    return [
        Row(
            "CPU of the preprocessor's main process, 30 s of 720p",
            "ms",
            [run.main_process for run in now],
            3,
            [run.main_process for run in then],
            against,
        ),
        Row(
            "the thinker's CPU outside the model's layers, 30 s of 720p",
            "ms",
            [run.thinker_host for run in now],
            2,
            [run.thinker_host for run in then],
            against,
        ),
        Row(
            f"15 s videos a second in small frames, {_AT_ONCE} at once",
            "/s",
            [1000 / run.elapsed for run in busy],
            1,
            [1000 / run.elapsed for run in was_busy],
            against,
            "higher",
        ),
    ]


def _sharing(two: Side, one: Side) -> list[Row]:
    def rows(frames: str, fields: Json) -> list[Row]:
        shared, alone = _alternate([two, one], 60, fields)
        name = f"60 s of 720p in {frames} frames, two idle workers"
        return [
            Row(
                f"time to first token, {name}",
                "ms",
                [run.elapsed for run in shared],
                1.67,
                [run.elapsed for run in alone],
                "one worker",
            ),
            Row(
                f"preprocessor CPU, {name}",
                "ms",
                [run.preprocessor for run in shared],
                1 / 1.1,
                [run.preprocessor for run in alone],
                "one worker",
            ),
        ]

    return [*rows("small", _SMALL_FRAMES), *rows("default", {})]


def _alternate(
    sides: Sequence[Side], seconds: int, fields: Json, count: int = 1
) -> list[list[Spent]]:
    """In a round all sides get the same new videos, and take turns to go first."""
    runs: list[list[Spent]] = [[] for _ in sides]
    for number in range(ROUNDS + 1):  # the first only warms up
        videos = [workloads.video(seconds) for _ in range(count)]
        for side in range(len(sides))[:: 1 if number % 2 else -1]:
            runs[side].append(_run(sides[side], videos, fields))
    return [side[1:] for side in runs]


def _run(side: Side, videos: Sequence[Json], fields: Json) -> Spent:
    def clocks() -> list[float]:
        return [
            time.perf_counter(),
            cpu_seconds_of(side.preprocessor.process.pid),
            cpu_seconds(side.preprocessor),
            cpu_seconds_of(side.thinker.process.pid) - timed_thinker.layer_seconds(side.layers),
        ]

    name = side.preprocessor.client.models.list().data[0].id
    endpoint = Endpoint(f"{side.preprocessor.url}/v1", name, fields=fields)
    pace = 1 + next(_requests) / 1000  # another key, since two sides may share a thinker
    bodies = [
        [endpoint.body(next(workloads.turns(1, video)), 1, video_position_id_per_seconds=pace)]
        for video in videos
    ]
    before = clocks()
    asyncio.run(endpoint.converse(bodies, _AT_ONCE))
    spent = (after - was for after, was in zip(clocks(), before, strict=True))
    return Spent(*(1000 * seconds / len(videos) for seconds in spent))


def _source(folder: Path) -> Path:
    archive = subprocess.check_output(["git", "-C", needs.ROOT, "archive", RELAYING, "runtime/src"])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder / "runtime/src"


@contextlib.contextmanager
def _tiers(model: Path, layers: Path, source: Sequence[Path]) -> Iterator[Side]:
    paths = os.pathsep.join(map(str, [*source, sglang_cpu.KERNELS, needs.ROOT]))
    env = {"PYTHONPATH": paths, timed_thinker.FILE_VARIABLE: str(layers)}
    program = sys.executable, "-m", timed_thinker.__name__
    with Tier("thinker", model, *servers.SGLANG_ENGINE, env=env, program=program) as thinker:
        flags = f"--thinkers={thinker.address}", "--workers=2"
        with Tier("preprocessor", model, *flags, env=env) as preprocessor:
            yield Side(preprocessor, thinker, layers)
