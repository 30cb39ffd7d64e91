"""The memory and file descriptors of pods over time, and what pods still hold at the end."""

from contextlib import suppress
from statistics import median
from typing import NamedTuple

from testbed.stack import Metrics
from tests.e2e.pipelines import TIERS, metrics_page, name, serves
from tests.e2e.waiting import eventually

_SUMS = (
    "cat /proc/[0-9]*/status 2>/dev/null"
    " | awk '/^RssAnon/ {own += $2} /^RssShmem/ {shared += $2} END {print own, shared}';"
    "ls -d /proc/[0-9]*/fd/* 2>/dev/null | wc -l"
)
_FILES = {
    "shared-memory segments": (
        "ls -A /dev/shm; tail -n +2 /proc/sysvipc/shm;"
        "{ ls -l /proc/[0-9]*/fd; cat /proc/[0-9]*/maps; } | grep -E '/memfd:|/dev/shm/'"
    ),
    "scratch files": "find /omnipipe/scratch -mindepth 2",
}
"""Commands that list them, one a line."""
_GAUGES = {
    "preprocessor": {
        "omnipipe_requests_in_flight": {},
        "omnipipe_queue_bytes": {},
        "omnipipe_calls_open": {},
    },
    "thinker": {
        "omnipipe_thinker_requests": {},
        "omnipipe_embedding_cache_bytes": {"state": "pinned"},
    },
}
_MEMORY_GROWTH = 1.02
_MORE_DESCRIPTORS = 8
"""Connections and workers come and go, so this compares medians and allows some slack."""


class Sample(NamedTuple):
    private: float
    shared: float
    """Both in MiB."""
    descriptors: float

    def __str__(self):
        return f"{self.private:.1f} MiB, {self.shared:.1f} shared, {self.descriptors:.0f} open"


def is_level(thirds):
    """From the samples of each third of the soak. The first is for caches and heaps to fill."""
    _, second, last = _medians(thirds)
    return bool(second and last) and (
        last.private <= second.private * _MEMORY_GROWTH
        and last.private + last.shared <= (second.private + second.shared) * _MEMORY_GROWTH
        and last.descriptors <= second.descriptors + _MORE_DESCRIPTORS
    )


def _medians(thirds):
    columns = (zip(*samples, strict=True) for samples in thirds)
    medians = ([median(column) for column in third] for third in columns)
    return [Sample(*third) if third else None for third in medians]


class Vitals:
    """Those of one pod, its child processes included, by the third of the soak."""

    def __init__(self, space, pod):
        self._space, self.pod = space, pod
        self._container = self._running()
        self._thirds = [], [], []

    def take(self, third):
        private, shared, descriptors = map(int, _shell(self._space, self.pod, _SUMS).split())
        self._thirds[third].append(Sample(private / 1024, shared / 1024, descriptors))

    @property
    def is_level(self):
        return is_level(self._thirds)

    def has_restarted(self):
        return self._running() != self._container

    def _running(self):
        pod = self._space.get("Pod", self.pod)
        return pod and [each["containerID"] for each in pod["status"]["containerStatuses"]]

    def __str__(self):
        thirds = "; ".join(str(each or "not watched") for each in _medians(self._thirds))
        return f"{self.pod}, medians by thirds: {thirds}"


class Watch:
    """The spared pods throughout, and the leading operator after the first third."""

    def __init__(self, omni, release, spared):
        self._release = release
        self._leader = None
        self.vitals = [Vitals(omni.space, pod) for pod in spared]
        self.misses = []

    def take(self, third):
        try:
            if third and not self._leader:
                self._leader = Vitals(self._release.kube, self._release.holder())
                self.vitals.append(self._leader)
            for each in self.vitals:
                each.take(third)
        except Exception as error:  # it fails the soak at the end, after the figures
            self.misses.append(repr(error))

    def replaced(self):
        pods = {each.pod for each in self.vitals if each.has_restarted()}
        return pods | ({self._leader.pod} - {self._release.holder()} if self._leader else set())


def leftovers(omni):
    """What pods still hold once they have had time to let go, by pod and kind."""
    with suppress(AssertionError):
        omni.settled()
        eventually(lambda: not _held(omni), period=2)
    return _held(omni)


def _held(omni):
    found = {}
    for tier in TIERS:
        for pod in map(name, filter(serves, omni.pods(tier))):
            metric = Metrics(metrics_page(omni.space, pod))
            for gauge, labels in _GAUGES[tier].items():
                found[pod, gauge] = metric(gauge, **labels)
            for kind, command in _FILES.items():
                found[pod, kind] = _shell(omni.space, pod, f"{command}; true").splitlines()
    return {place: held for place, held in found.items() if held}


def _shell(space, pod, script):
    return space.kubectl("exec", pod, "--", "sh", "-c", script)
