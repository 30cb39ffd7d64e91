"""A pod's memory and file descriptors over time, its child processes included."""

from dataclasses import dataclass, field
from statistics import median

_SUMS = (
    "cat /proc/[0-9]*/status 2>/dev/null | awk '/^RssAnon/ {n += $2} END {print n}';"
    "ls -d /proc/[0-9]*/fd/* 2>/dev/null | wc -l"
)
_MEMORY_GROWTH = 1.02
_MORE_DESCRIPTORS = 8
"""Connections and workers come and go, so this compares medians and allows some slack."""


@dataclass
class Vitals:
    space: object
    pod: str
    mebibytes: list = field(default_factory=list)
    descriptors: list = field(default_factory=list)

    def take(self):
        found = self.space.kubectl("exec", self.pod, "--", "sh", "-c", _SUMS)
        kibibytes, descriptors = map(int, found.split())
        self.mebibytes.append(kibibytes / 1024)
        self.descriptors.append(descriptors)

    @property
    def is_level(self):
        """The first third is for caches and heaps to fill."""
        _, memory, last_memory = _thirds(self.mebibytes)
        _, files, last_files = _thirds(self.descriptors)
        return last_memory <= memory * _MEMORY_GROWTH and last_files <= files + _MORE_DESCRIPTORS

    def __str__(self):
        memory = ", ".join(f"{each:.0f}" for each in _thirds(self.mebibytes))
        files = ", ".join(f"{each:.0f}" for each in _thirds(self.descriptors))
        return f"{self.pod}, medians by thirds: {memory} MiB; {files} descriptors"


def _thirds(values):
    return [median(values[len(values) * n // 3 : len(values) * (n + 1) // 3]) for n in range(3)]
