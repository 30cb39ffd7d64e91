"""What it costs to prepare one medium for Qwen3-Omni, beside the usual way.

Both sides read the same file on one core and make the same frames at the same size, which is
checked. omnipipe's side is hashing, probing, planning, decoding and framing; neither side has
HTTP or a socket in it.
"""

import contextlib
import os
from collections.abc import Iterator

from benchmarks.media import memory, ranges, speed
from benchmarks.rows import Row
from testbed.memory import in_new_process


def measure() -> list[Row]:
    with _one_core():
        return [*in_new_process(speed.rows), *memory.rows()]


def measure_ranges() -> list[Row]:
    with _one_core():
        return list(in_new_process(ranges.rows))


@contextlib.contextmanager
def _one_core() -> Iterator[None]:
    # Libraries size their thread pools as they load, and threads that wait would be charged for.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
