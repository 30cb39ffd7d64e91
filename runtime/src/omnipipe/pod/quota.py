"""The CPU and memory that this process may use: its cgroup's, not the host's."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def cpus(cgroup: Path = _CGROUP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _numbers(cgroup, "cpu.max") or _numbers(cgroup, *_CPU_V1):
        case [quota, period] if quota > 0:
            return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def memory(cgroup: Path = _CGROUP) -> int:
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _numbers(cgroup, "memory.max") or _numbers(cgroup, "memory/memory.limit_in_bytes")
    return min([host, *limit])


_CPU_V1 = ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def _numbers(cgroup: Path, *files: str) -> list[int]:
    """The files' numbers; none if a file is absent or says "max"."""
    try:
        return [int(word) for file in files for word in (cgroup / file).read_text().split()]
    except (OSError, ValueError):
        return []
