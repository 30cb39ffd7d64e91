"""CPU time and bytes, from a file to what is sent to the model."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.media import ours, reference, sound
from benchmarks.media.inputs import path_of
from benchmarks.rows import Row
from omnipipe.media import reading
from omnipipe.protocol.prompt import Kind
from testbed.decoded import psnr

LEAST_PSNR = 35
MOST_FEATURE_ERROR = 1e-3


class Case(NamedTuple):
    title: str
    file: str
    kind: Kind
    rounds: int
    target: float


CASES = (
    Case("1.2 MP JPEG", "1.2mp.jpg", "image", 31, 4),
    Case("12 MP JPEG", "12mp.jpg", "image", 11, 7),
    Case("30 s of 720p30 H.264", "30s.mp4", "video", 3, 5),
    Case("60 s MP3", "60s.mp3", "audio", 21, 2),
)


def rows() -> list[Row]:
    times, sizes = [], []
    for title, file, kind, rounds, target in CASES:
        path = path_of(file)
        data_bytes, their_bytes = _check_results_agree(path, kind)
        sides = (ours.send, reference.prepare, reference.decode_only)
        stages = sound.stages(path) if kind == "audio" else {}
        works = [*(partial(side, path, kind) for side in sides), *stages.values()]
        runs = [[cpu_ms(work) for work in works] for _ in range(rounds)]
        own, usual, bare, *staged = zip(*runs, strict=True)
        measure = f"CPU time from bytes to wire, {title}"
        times.append(Row(measure, "ms", own, target, usual, reference.NAME))
        if kind == "video":
            times.append(Row(measure, "ms", own, 1 / 1.25, bare, "decoding every frame"))
        if kind == "audio":
            for stage, spent in zip(stages, staged, strict=True):
                times.append(Row(f"CPU time of one stage, {title}: {stage}", "ms", spent, None))
            times.append(Row(f"CPU time of FFmpeg's decoding alone, {title}", "ms", bare, None))
        else:
            framing = ours.send(path, kind) / data_bytes - 1
            measure = f"bytes on the wire, {title}, less {framing:.2%} of prompt and framing"
            share = 8 if kind == "image" else 4
            theirs = [their_bytes / 1e6]
            sizes.append(Row(measure, "MB", [data_bytes / 1e6], share, theirs, reference.NAME))
    return times + sizes


def _check_results_agree(path: Path, kind: Kind) -> tuple[int, int]:
    """The size of each side's result. Making them also warms both sides up."""
    (decoding,) = ours.plan(path, kind).decodings
    own = np.concatenate(list(reading.decode(path, decoding.target, ours.LIMITS)))  # type: ignore[arg-type]
    theirs, their_bytes = reference.result(path, kind)
    if own.shape != theirs.shape:
        raise RuntimeError(f"{path.name} becomes {own.shape}, but {theirs.shape} in the reference")
    if kind == "audio":
        if (error := np.abs(own - theirs).max()) > MOST_FEATURE_ERROR:
            raise RuntimeError(f"the features of {path.name} are {error} from the reference's")
    elif (worst := min(map(psnr, own, theirs))) < LEAST_PSNR:
        raise RuntimeError(f"{path.name} is only within {worst:.1f} dB of the reference's pixels")
    return own.nbytes, their_bytes


def cpu_ms(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return 1000 * (time.process_time() - start)
