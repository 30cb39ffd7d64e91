"""`make soak`: mixed media, bad files, hang-ups and overload, with a pod killed every minute.

SOAK_MINUTES shortens or lengthens it.
"""

import asyncio
import itertools
import os
import time
from collections import Counter
from statistics import median

import aiohttp
import pytest

from omnipipe.protocol import ports
from testbed import needs
from testbed.stack import Metrics
from testbed.tiny import checkpoint
from tests.e2e.pipelines import TIERS, kill, metrics_page, serves, tiny
from tests.e2e.soak.clients import Clients
from tests.e2e.soak.replies import fault
from tests.e2e.soak.vitals import Vitals
from tests.e2e.waiting import eventually

MINUTES = int(os.environ.get("SOAK_MINUTES", "30"))
LOADS = (0.5, 0.5, 3)
"""The request rate in each minute, as a multiple of the measured capacity."""
VICTIMS = ("thinker", "preprocessor", "thinker", "preprocessor", "operator")
SLOTS = 4
"""Requests that each thinker takes at once, and that each preprocessor queues."""
SLOWEST = 2
"""How many times slower overload may make answers. Restarts and refusals use the same cores."""

pytestmark = [pytest.mark.soak, pytest.mark.timeout(60 * MINUTES + 2400)]


@pytest.fixture
def omni(space, storage):
    assert len(LOADS) <= MINUTES, f"SOAK_MINUTES must be at least {len(LOADS)}"
    settings = {"OMP_NUM_THREADS": 1, "OMNIPIPE_MAX_REQUESTS": SLOTS}
    settings["OMNIPIPE_EMBEDDING_CACHE_BYTES"] = "2Mi"  # small enough to fill early
    env = [{"name": name, "value": str(value)} for name, value in settings.items()]
    return tiny(
        space,
        model={"source": storage.put(checkpoint("qwen3_omni"), "omni"), "contextLength": 4096},
        thinker={"replicas": 2, "pod": {"env": env}},
        preprocessor={"replicas": 2},
        media={"limits": {"maxQueueRequests": SLOTS}, "options": {"useAudioInVideo": True}},
    ).settled()


class Killer:
    """Spares one pod of each tier, whose memory is watched throughout."""

    def __init__(self, omni, release, storage):
        self._omni, self._release, self._storage = omni, release, storage
        self.spared = [omni.pod_names(tier)[0] for tier in TIERS]
        self.kills = []

    def strike(self, tier):
        space = self._release.kube if tier == "operator" else self._omni.space
        pod = eventually(lambda: self._victim(tier))
        self.kills.append((time.monotonic(), tier))
        self._storage.signal(pod, "KILL")
        kill(space, pod["metadata"]["name"])  # or its restarts would back off for minutes

    def _victim(self, tier):
        if tier == "operator":
            return self._release.kube.get("Pod", self._release.holder())
        pods = (pod for pod in self._omni.pods(tier) if pod["metadata"]["name"] not in self.spared)
        return next(filter(serves, pods), None)


async def test_the_pipeline_outlasts_overload_bad_input_and_lost_pods(omni, release, storage):
    address = omni.address() or needs.missing("the soak needs a route to the cluster's Services")
    killer = Killer(omni, release, storage)
    vitals = [Vitals(omni.space, pod) for pod in killer.spared]
    spared = {pod: omni.processes()[pod] for pod in killer.spared}
    # A connection for each request, so that a new preprocessor gets its share at once.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(),
        headers={"content-type": "application/json"},
    ) as http:
        clients = Clients(http, f"http://{address}:{ports.API}/v1/chat/completions")
        await clients.learn_answers()
        saturated = await clients.saturate(4 * SLOTS, 60)
        capacity = sum(reply.outcome != "overloaded" for reply in saturated) / 60
        print(f"\n{len(clients.answers)} prompts; capacity {capacity:.1f} requests a second")
        by_load = await _endure(clients, capacity, killer, vitals)

    overloaded = by_load[max(LOADS)]
    replies = [*saturated, *itertools.chain(*by_load.values())]
    faults = Counter(filter(None, (fault(each, clients.answers, killer.kills) for each in replies)))
    print(f"{len(replies)} requests, {len(killer.kills)} pods killed, {faults.total()} faults")
    rates = {}
    for load, some in {"saturated": saturated, **by_load}.items():
        seconds = 60 * (1 if load == "saturated" else _loads().count(load))
        rates[load] = sum(reply.outcome == "done" for reply in some) / seconds
        wait, gap = _pace(some)
        print(f"load {load}: {dict(Counter(reply.outcome for reply in some).most_common())}")
        print(f"  {rates[load]:.1f} whole answers a second")
        print(f"  medians: {wait * 1000:.0f} ms to the first token, {gap * 1000:.0f} ms a token")
    print(*vitals, sep="\n")

    assert not faults
    assert _refused(by_load[min(LOADS)]) < 0.1
    assert _refused(overloaded) > 0
    assert SLOWEST * rates[max(LOADS)] >= rates["saturated"]
    for under_overload, at_capacity in zip(_pace(overloaded), _pace(saturated), strict=True):
        assert under_overload <= SLOWEST * at_capacity
    assert all(each.is_level for each in vitals)
    assert spared.items() <= omni.settled().processes().items()
    eventually(lambda: _holds_nothing(omni))


async def _endure(clients, capacity, killer, vitals):
    async def every_minute(tier):
        await asyncio.sleep(5)
        await asyncio.to_thread(killer.strike, tier)
        for each in vitals * 2:
            await asyncio.sleep(8)
            await asyncio.to_thread(each.take)

    tasks = {load: [] for load in LOADS}
    for minute, (load, tier) in enumerate(zip(_loads(), itertools.cycle(VICTIMS), strict=False)):
        begun, _ = await asyncio.gather(clients.arrive(load * capacity, 60), every_minute(tier))
        tasks[load] += begun
        outcomes = Counter(task.result().outcome for task in begun if task.done())
        print(f"minute {minute + 1}, load {load}, {tier} killed: {dict(outcomes)}", flush=True)
    return {load: await asyncio.gather(*begun) for load, begun in tasks.items()}


def _loads():
    return list(itertools.islice(itertools.cycle(LOADS), MINUTES))


def _refused(replies):
    return sum(reply.outcome == "overloaded" for reply in replies) / len(replies)


def _pace(replies):
    done = [reply for reply in replies if reply.outcome == "done"]
    return median(r.first_token - r.began for r in done), median(r.token_gap for r in done)


def _holds_nothing(omni):
    def pages(tier):
        return [Metrics(metrics_page(omni.space, pod)) for pod in omni.pod_names(tier)]

    for metric in pages("preprocessor"):
        assert metric("omnipipe_requests_in_flight") == metric("omnipipe_queue_bytes") == 0
    for metric in pages("thinker"):
        assert metric("omnipipe_thinker_requests") == 0
        assert metric("omnipipe_embedding_cache_bytes", state="pinned") == 0
    return True
