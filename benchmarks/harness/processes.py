"""A tier's processes: their CPU time, and the cores that they may use."""

import contextlib
import os
import time
from collections.abc import Iterator

import psutil

from testbed.stack import Tier


def family(tier: Tier) -> list[psutil.Process]:
    parent = psutil.Process(tier.process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(tier: Tier) -> float:
    return sum(cpu_seconds_of(process.pid) for process in family(tier))


def cpu_seconds_of(pid: int) -> float:
    """From Linux's clock for the process, since /proc counts in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


@contextlib.contextmanager
def pinned(processes: list[psutil.Process], cores: set[int]) -> Iterator[None]:
    everywhere = os.sched_getaffinity(0)

    def move(allowed: set[int]) -> None:
        for thread in (thread for process in processes for thread in process.threads()):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, allowed)

    move(cores)
    try:
        yield
    finally:
        move(everywhere)
