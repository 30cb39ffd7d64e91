"""The peak resident memory of a new process that prepares one video, its libraries included."""

from pathlib import Path

from benchmarks.media import ours, reference
from benchmarks.media.inputs import path_of
from benchmarks.rows import Row
from omnipipe.protocol.units import MiB
from testbed.memory import in_new_process, usage_of

ROUNDS = 2


def rows() -> list[Row]:
    clip, short, long = map(path_of, ("30s.mp4", "2min.mp4", "20min.mp4"))
    sides = ((_our_peak, clip), (_reference_peak, clip), (_our_peak, short), (_our_peak, long))
    runs = [[in_new_process(*side) / MiB for side in sides] for _ in range(ROUNDS)]
    own, usual, of_short, of_long = zip(*runs, strict=True)
    measure = "a worker's peak memory"
    return [
        Row(f"{measure}, 30 s of 720p30 H.264", "MiB", own, 8, usual, reference.NAME),
        Row(f"{measure}, 60 frames of 20 min", "MiB", of_long, 1 / 1.3, of_short, "60 of 2 min"),
    ]


def _our_peak(path: Path) -> int:
    return int(usage_of(lambda: ours.send(path, "video")).peak)


def _reference_peak(path: Path) -> int:
    return int(usage_of(lambda: reference.prepare(path, "video")).peak)
