"""`make soak`: mixed media, adapters, live calls, bad files, hang-ups and overload.

A pod is killed every minute. Every figure is printed before any is judged.
SOAK_MINUTES shortens or lengthens the run.
"""

import asyncio
import itertools
import math
import os
import time
from collections import Counter
from statistics import median

import aiohttp
import pytest

from omnipipe.protocol import ports
from testbed import adapters, needs
from testbed.tiny import checkpoint
from tests.e2e.pipelines import TIERS, kill, serves, tiny, variables
from tests.e2e.soak.callers import Callers, call_faults
from tests.e2e.soak.clients import Clients
from tests.e2e.soak.prompts import ADAPTERS
from tests.e2e.soak.replies import fault
from tests.e2e.soak.scripts import LINES, learn_scripts
from tests.e2e.soak.vitals import Watch, leftovers
from tests.e2e.waiting import eventually

MINUTES = int(os.environ.get("SOAK_MINUTES", "30"))
LOADS = (0.5, 0.5, 3)
"""The request rate in each minute, as a multiple of the measured capacity."""
VICTIMS = ("operator", "thinker", "preprocessor", "thinker", "preprocessor")
LATER_VICTIMS = ("preprocessor", "thinker")
"""After the first third, so that one operator leads for long enough to be watched."""
SLOTS = 4
"""Requests that each thinker takes at once, and that each preprocessor queues."""
SLOWEST = 2
"""How many times slower overload may make answers. Restarts and refusals use the same cores."""

pytestmark = [pytest.mark.soak, pytest.mark.timeout(60 * MINUTES + 2400)]


@pytest.fixture
def listed_adapters(storage, tmp_path):
    from transformers import Qwen3OmniMoeThinkerForConditionalGeneration as Thinker
    from transformers.utils import logging

    logging.set_verbosity_error()  # or it lists the talker's tensors among the figures
    model, listed = Thinker.from_pretrained(checkpoint("qwen3_omni")), []
    config = {"r": 4, "lora_alpha": 16, "exclude_modules": r"audio_tower\..*"}
    config["target_modules"] = ["q_proj", "k_proj", "v_proj", "o_proj"]
    for seed, name in enumerate(ADAPTERS):
        folder = adapters.write_random(model, tmp_path / name, seed, **config)
        listed.append({"name": name, "source": storage.put(folder, name)})
    return listed


@pytest.fixture
def omni(space, storage, listed_adapters):
    assert len(LOADS) <= MINUTES, f"SOAK_MINUTES must be at least {len(LOADS)}"
    # The cache is small enough to fill early.
    pod = variables(OMNIPIPE_MAX_REQUESTS=SLOTS, OMNIPIPE_EMBEDDING_CACHE_BYTES="2Mi")
    source = storage.put(checkpoint("qwen3_omni"), "omni")
    return tiny(
        space,
        model={"source": source, "contextLength": 4096, "adapters": listed_adapters},
        thinker={"replicas": 2, "speech": True, "pod": pod},
        preprocessor={"replicas": 2},
        media={"limits": {"maxQueueRequests": SLOTS}, "options": {"useAudioInVideo": True}},
    ).settled()


class Killer:
    """Spares one pod of each tier, whose memory is watched throughout."""

    def __init__(self, omni, release, storage):
        self._omni, self._release, self._storage = omni, release, storage
        self.spared = [omni.pod_names(tier)[0] for tier in TIERS]
        self.kills, self.misses = [], []

    def strike(self, tier):
        space = self._release.kube if tier == "operator" else self._omni.space
        try:
            pod = eventually(lambda: self._victim(tier))
            self.kills.append((time.monotonic(), tier))
            self._storage.signal(pod, "KILL")
            kill(space, pod["metadata"]["name"])  # or its restarts would back off for minutes
        except Exception as error:  # it fails the soak at the end, after the figures
            self.misses.append(f"{tier}: {error!r}")

    def _victim(self, tier):
        if tier == "operator":
            return self._release.kube.get("Pod", self._release.holder())
        pods = (pod for pod in self._omni.pods(tier) if pod["metadata"]["name"] not in self.spared)
        return next(filter(serves, pods), None)


async def test_the_pipeline_outlasts_overload_bad_input_and_lost_pods(omni, release, storage):
    address = omni.address() or needs.missing("the soak needs a route to the cluster's Services")
    killer = Killer(omni, release, storage)
    watch = Watch(omni, release, killer.spared)
    # A connection for each request, so that a new preprocessor gets its share at once.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(),
        headers={"content-type": "application/json"},
    ) as http:
        clients = Clients(http, f"http://{address}:{ports.API}/v1/chat/completions")
        await clients.learn_answers()
        with Callers(address, await asyncio.to_thread(learn_scripts, omni)) as callers:
            saturated = await clients.saturate(4 * SLOTS, 60)
            capacity = sum(reply.outcome != "overloaded" for reply in saturated) / 60
            print(f"\n{len(clients.answers)} prompts; capacity {capacity:.1f} requests a second")
            by_load = await _endure(clients, callers, capacity, killer, watch)

    overloaded = by_load[max(LOADS)]
    replies = [*saturated, *itertools.chain(*by_load.values())]
    faults = Counter(filter(None, (fault(each, clients.answers, killer.kills) for each in replies)))
    faults.update(call_faults(callers.responses, killer.kills))
    print(f"{len(replies)} requests, {len(killer.kills)} pods killed, {faults.total()} faults")
    print(*(f"  {count} times: {what}\n" for what, count in faults.most_common()), sep="", end="")
    print(f"whole answers by model: {_count(r.prompt.model for r in replies if r.is_done)}")
    print(f"{callers.count} calls, of which {callers.hang_ups} hung up abruptly")
    rates, turns = {}, {}
    for load, some in {"saturated": saturated, **by_load}.items():
        seconds = 60 * (1 if load == "saturated" else _loads().count(load))
        rates[load] = sum(reply.is_done for reply in some) / seconds
        turns[load] = [each for each in callers.responses if each.load == load]
        wait, gap = _pace(some)
        print(f"load {load}: {_count(reply.outcome for reply in some)}")
        print(f"  {rates[load]:.1f} whole answers a second")
        print(f"  medians: {wait * 1000:.0f} ms to the first token, {gap * 1000:.0f} ms a token")
        print(f"  responses in calls: {_count(each.outcome for each in turns[load])}")
    print(*watch.vitals, sep="\n")
    print(f"kills that failed: {killer.misses}; samples that failed: {watch.misses}")
    print(f"held at the end: {(held := leftovers(omni))}")
    print(f"watched pods that restarted or stopped leading: {(replaced := watch.replaced())}")

    assert not faults
    assert not killer.misses
    assert not watch.misses
    assert _refused(by_load[min(LOADS)]) < 0.1
    assert _refused(overloaded) > 0
    assert SLOWEST * rates[max(LOADS)] >= rates["saturated"]
    for under_overload, at_capacity in zip(_pace(overloaded), _pace(saturated), strict=True):
        assert under_overload <= SLOWEST * at_capacity
    for load in LOADS:
        assert {each.line for each in turns[load] if each.outcome == "done"} == set(LINES), load
    assert all(each.is_level for each in watch.vitals)
    assert not replaced
    assert not held
    omni.settled()


async def _endure(clients, callers, capacity, killer, watch):
    async def every_minute(tier, third):
        await asyncio.sleep(5)
        await asyncio.to_thread(killer.strike, tier)
        for _ in range(2):
            await asyncio.sleep(16)
            await asyncio.to_thread(watch.take, third)

    tasks = {load: [] for load in LOADS}
    for minute, load in enumerate(_loads()):
        third, callers.load = 3 * minute // MINUTES, load
        victims = LATER_VICTIMS if third else VICTIMS
        tier = victims[minute % len(victims)]
        begun, _ = await asyncio.gather(
            clients.arrive(load * capacity, 60), every_minute(tier, third)
        )
        tasks[load] += begun
        outcomes = _count(task.result().outcome for task in begun if task.done())
        print(f"minute {minute + 1}, load {load}, {tier} killed: {outcomes}", flush=True)
    return {load: await asyncio.gather(*begun) for load, begun in tasks.items()}


def _loads():
    return list(itertools.islice(itertools.cycle(LOADS), MINUTES))


def _count(values):
    return dict(Counter(values).most_common())


def _refused(replies):
    return sum(reply.outcome == "overloaded" for reply in replies) / len(replies)


def _pace(replies):
    done = [reply for reply in replies if reply.is_done]
    if not done:
        return math.nan, math.nan  # which fails every comparison
    return median(r.first_token - r.began for r in done), median(r.token_gap for r in done)
