"""CPU time for 20 s out of two hours, beside a file that has only those 20 s."""

from collections import deque
from functools import partial
from pathlib import Path

from benchmarks.media import ours
from benchmarks.media.inputs import path_of
from benchmarks.media.speed import cpu_ms
from benchmarks.rows import Row
from omnipipe.media.time_range import ALL, TimeRange

ROUNDS = 5
LATE = TimeRange(6000, 6020)


def rows() -> list[Row]:
    """Probing is counted, as on a first request. Hashing is not: it is part of the download."""
    found = []
    for name, suffix in (("MP4", "mp4"), ("Matroska", "mkv")):
        sides = ((path_of(f"2h.{suffix}"), LATE), (path_of(f"20s.{suffix}"), ALL))
        pictures = {ours.plan(p, "video", time_range=r).prompt.media[0].shape for p, r in sides}
        if len(pictures) != 1:
            raise RuntimeError(f"the range and the short file have different frames: {pictures}")
        runs = [[cpu_ms(partial(_send, *side)) for side in sides] for _ in range(ROUNDS)]
        ranged, short = zip(*runs, strict=True)
        measure = f"CPU time from probe to wire, 20 s of two hours of 720p30 with sound, {name}"
        found.append(Row(measure, "ms", ranged, 1 / 1.5, short, "a file of 20 s"))
    return found


def _send(path: Path, time_range: TimeRange) -> None:
    plan = ours.plan(path, "video", time_range=time_range, digest=bytes(32))
    deque(ours.messages(path, plan), 0)
