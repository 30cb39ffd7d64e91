"""Measures a piece of work in a process of its own, as a decode worker would run it. Linux only."""

import multiprocessing
import re
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    idle: int
    peak: int

    @property
    def growth(self):
        return self.peak - self.idle


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def status_bytes(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def usage_of(work):
    """This process's resident memory before `work`, and at its highest during it."""
    Path("/proc/self/clear_refs").write_text("5")
    idle = status_bytes("VmRSS")
    work()
    return Usage(idle, status_bytes("VmHWM"))


def allow_only(extra_bytes):
    """From now on, allocations fail in this process once it has grown by this much."""
    cap = status_bytes("VmSize") + extra_bytes
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
