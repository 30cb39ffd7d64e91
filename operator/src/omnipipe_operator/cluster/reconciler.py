"""One pass over one pipeline: observe, decide, write, report."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import TIERS, Identity, Manifest, OmniPipeline
from omnipipe_operator.api.status import PipelineStatus
from omnipipe_operator.children import names
from omnipipe_operator.children.revision import Images
from omnipipe_operator.cluster.api import KubeApi, KubeApiError
from omnipipe_operator.cluster.readings import FRESH_SECONDS, PodScraper, Scrapes
from omnipipe_operator.cluster.store import ObjectStore, PipelineKey
from omnipipe_operator.cluster.summaries import (
    Summary,
    Unusable,
    claim_fault,
    listeners,
    mount_failure,
)
from omnipipe_operator.cluster.writer import Applied, ClusterWriter
from omnipipe_operator.decisions import canary, plan, report, revisions, weights
from omnipipe_operator.decisions.fleet import FleetLedger, waits_for_gpu
from omnipipe_operator.decisions.observed import Child, Listener, Observed, Pod
from omnipipe_operator.decisions.scaling import ScalingHistory
from omnipipe_operator.metrics import OperatorMetrics

_PASSES_AT_ONCE = 8
_LOAD_SECONDS = 2.0
_POLL_SECONDS = 5.0
"""For what no watch reports: Events, other people's objects, a pod that could not be read."""
_WATCHFUL_SECONDS = 20.0
"""For what is well, and changes with no notice: a route, and pods' adapters and API keys."""
_DEADLINE_SECONDS = 60.0


@dataclass
class _Memory:
    """Losing it is safe: children are applied once more, and scale-downs wait a whole delay."""

    uid: str
    scalers: Mapping[Tier, ScalingHistory] = field(default_factory=dict)
    scrapes: Scrapes = field(default_factory=dict)
    applied: Applied = field(default_factory=dict)
    mounts: dict[str, tuple[float, str]] = field(default_factory=dict)
    """By pod: when its Events were last looked at, and the failure that they told of."""
    tally: canary.Tally = field(default_factory=canary.Tally)
    listeners: tuple[Listener, ...] = ()
    route_read: tuple[float, int] = (-math.inf, 0)
    """When the route was last looked up, and for which generation of the spec."""
    claims: dict[str, tuple[float, str]] = field(default_factory=dict)
    """By claim that holds adapters: when it was last looked up, and what was wrong with it."""


@dataclass(eq=False)
class Reconciler:
    _api: KubeApi
    _store: ObjectStore
    _reader: PodScraper
    _metrics: OperatorMetrics
    _images: Images
    _fleet: FleetLedger

    def __post_init__(self) -> None:
        self._writer = ClusterWriter(self._api, self._store, self._metrics)
        self._memories: dict[PipelineKey, _Memory] = {}
        self._turns = asyncio.Semaphore(_PASSES_AT_ONCE)
        for each in self._store.pipelines():
            key = PipelineKey(each.id.namespace, each.id.name)
            self._fleet.note_upgrade(key, each.status.upgrade)

    async def __call__(self, key: PipelineKey) -> float | None:
        """Returns the seconds until another pass is due even if nothing changes."""
        try:
            # Outside the turn, so that pods that do not answer hold up no other pipeline.
            if isinstance(pipeline := self._resource(key), OmniPipeline):
                await self._read_pods(key, pipeline)
                await self._read_route(key, pipeline)
                await self._read_claims(key, pipeline)
            async with self._turns:
                with self._metrics.reconcile_seconds.time():
                    delay = await self._reconcile(key)
        except Exception:
            self._metrics.reconciles.labels("error").inc()
            raise
        self._metrics.reconciles.labels("ok").inc()
        return delay

    async def _reconcile(self, key: PipelineKey) -> float | None:
        pipeline = self._resource(key)
        if not isinstance(pipeline, OmniPipeline):
            self._memories.pop(key, None)
            self._fleet.note_upgrade(key, "")
            self._fleet.note_handover(key, False, time.time())
            self._store.forget(key, "HTTPRoute", key.pipeline)
            if pipeline:
                status = report.invalid(pipeline.id, pipeline.status, pipeline.message, time.time())
                await self._publish(pipeline.id, pipeline.status, status)
            return None
        memory = self._memory(key, pipeline)
        if not pipeline.spec.model.adapter_claims <= memory.claims.keys():
            return 0  # the spec changed a moment ago, and no claim is mounted unseen
        observed = self._observe(key, memory)
        memory.tally = canary.tally(memory.tally, pipeline, observed)
        fleet = self._fleet.view(key, observed.pods, observed.now)
        if claim := pipeline.spec.model.cache_claim:
            near = (p for p in self._store.pipelines(key.namespace) if p.id != pipeline.id)
            fleet = replace(fleet, cached=weights.snapshots(near, claim))
        observed = replace(observed, outcomes=memory.tally.outcomes, fleet=fleet)
        wanted = plan.desired(pipeline, observed, memory.scalers, self._images)
        memory.scalers = wanted.scalers
        # Before anything is awaited, so that no other pass takes the same turn.
        self._fleet.note_upgrade(key, wanted.revisions.upgrade)
        if self._fleet.note_handover(key, wanted.frees_gpu, observed.now):
            self._store.wake(waits_for_gpu)
        refusals = await self._writer.carry_out(wanted, observed, memory.applied)
        status = report.status(pipeline, observed, wanted, refusals)
        await self._publish(pipeline.id, pipeline.status, status)
        self._fleet.note_upgrade(key, status.upgrade)
        polling = bool(refusals or memory.mounts or observed.unusable_claims)
        return _next_pass(pipeline, observed, status, polling=polling)

    def _resource(self, key: PipelineKey) -> OmniPipeline | Unusable | None:
        return next(
            (s for s in self._store.of(key) if isinstance(s, OmniPipeline | Unusable)), None
        )

    def _memory(self, key: PipelineKey, pipeline: OmniPipeline) -> _Memory:
        if key not in self._memories or self._memories[key].uid != pipeline.id.uid:
            self._memories[key] = _Memory(pipeline.id.uid)
        return self._memories[key]

    def _observe(self, key: PipelineKey, memory: _Memory) -> Observed:
        known = self._store.of(key)
        pods = [pod for pod in known if isinstance(pod, Pod)]
        return Observed(
            now=time.time(),
            # Children with no owner were orphaned or restored from a backup, and are adopted.
            children=tuple(
                c for c in known if isinstance(c, Child) and c.owner in ("", memory.uid)
            ),
            pods=tuple(pod for pod in pods if pod.tier in TIERS),
            job_pods=tuple(pod for pod in pods if pod.tier not in TIERS),
            listeners=memory.listeners,
            readings={pod: scrape.reading for pod, scrape in memory.scrapes.items()},
            mount_failures={pod: failure for pod, (_, failure) in memory.mounts.items()},
            unusable_claims={claim: fault for claim, (_, fault) in memory.claims.items() if fault},
        )

    async def _read_pods(self, key: PipelineKey, pipeline: OmniPipeline) -> None:
        memory = self._memory(key, pipeline)
        pods = [pod for pod in self._store.of(key) if isinstance(pod, Pod)]
        # With no load to follow a container is read once, since its model does not change.
        max_age = FRESH_SECONDS if _follows_load(pipeline, pipeline.status) else math.inf
        if _changes_unseen(pipeline, self._store.of(key)):
            max_age = min(max_age, _POLL_SECONDS)
        memory.scrapes = await self._reader.refreshed(memory.scrapes, pods, max_age)
        memory.mounts = {
            pod.name: await self._mount(key, pod, memory.mounts.get(pod.name))
            for pod in pods
            if pod.live and pod.mounting
        }

    async def _read_route(self, key: PipelineKey, pipeline: OmniPipeline) -> None:
        """Routes are not watched, so that their CRDs may be absent, or come later."""
        memory, expose = self._memory(key, pipeline), pipeline.spec.expose
        at, generation = memory.route_read
        fresh = time.monotonic() - at < _POLL_SECONDS and generation == pipeline.id.generation
        if fresh or not (expose or pipeline.status.route):
            return
        if route := await self._look_up("HTTPRoute", key.namespace, key.pipeline):
            self._store.record("HTTPRoute", route)
        if not route or names.PIPELINE not in route["metadata"].get("labels", {}):
            self._store.forget(key, "HTTPRoute", key.pipeline)
        if expose:
            namespace = expose.gateway.namespace or key.namespace
            gateway = await self._look_up("Gateway", namespace, expose.gateway.name)
            memory.listeners = listeners(gateway) if gateway else ()
        memory.route_read = (time.monotonic(), pipeline.id.generation)

    async def _read_claims(self, key: PipelineKey, pipeline: OmniPipeline) -> None:
        """Those that adapters are in, or that thinkers still mount. Claims are not watched."""
        memory, now = self._memory(key, pipeline), time.monotonic()
        mounted = (c.adapter_claims or () for c in self._store.of(key) if isinstance(c, Child))
        claims = {}
        for name in pipeline.spec.model.adapter_claims.union(*mounted):
            at, fault = memory.claims.get(name, (-math.inf, ""))
            if now - at >= _POLL_SECONDS:
                at, fault = now, await self._claim_fault(key.namespace, name)
            claims[name] = (at, fault)
        memory.claims = claims

    async def _claim_fault(self, namespace: str, name: str) -> str:
        try:
            return claim_fault(await self._api.get("PersistentVolumeClaim", namespace, name))
        except KubeApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:  # a Role that the chart does not manage
                raise
            return ""

    async def _look_up(self, kind: str, namespace: str, name: str) -> Manifest | None:
        try:
            return await self._api.get(kind, namespace, name)
        except KubeApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:  # a Gateway outside the served namespaces
                raise
            return None

    async def _mount(
        self, key: PipelineKey, pod: Pod, last: tuple[float, str] | None
    ) -> tuple[float, str]:
        now = time.monotonic()
        if last is None or now - last[0] < _POLL_SECONDS:  # most pods are past it by then
            return last or (now, "")
        selector = f"involvedObject.kind=Pod,involvedObject.name={pod.name},type=Warning"
        pages = self._api.pages("Event", key.namespace, fieldSelector=selector)
        return now, mount_failure([event async for page in pages for event in page["items"]])

    async def _publish(
        self, owner: Identity, before: PipelineStatus, after: PipelineStatus
    ) -> None:
        if after == before:
            return
        await self._writer.report(owner, after)
        for tier, was, now in report.scalings(before, after):
            self._metrics.scaling_decisions.labels(tier, "up" if now > was else "down").inc()
        for event in report.events(before, after):
            await self._writer.announce(owner, event)


def _follows_load(pipeline: OmniPipeline, status: PipelineStatus) -> bool:
    """To scale by it, or during a rollout to compare revisions and to wait for calls."""
    rolling_out = len(status.revisions) > 1
    return rolling_out or any(pipeline.spec.tier(tier).autoscaling for tier in TIERS)


def _changes_unseen(pipeline: OmniPipeline, known: Iterable[Summary]) -> bool:
    """Whether its running pods follow files: API keys, or a list of adapters."""
    adapted = any(isinstance(each, Child) and each.adapter_claims is not None for each in known)
    return adapted or bool(pipeline.spec.auth.api_key_secret_ref)


def _next_pass(
    pipeline: OmniPipeline, observed: Observed, status: PipelineStatus, *, polling: bool
) -> float | None:
    if _follows_load(pipeline, status):
        return _LOAD_SECONDS
    unsettled = (
        any(each.error or each.downloaded for each in observed.readings.values()),
        observed.fleet.gpu_reserved_by,
        status.upgrade == revisions.WAITING,
        status.route and not status.route.accepted,
        any(each.state == "Loading" for each in status.adapters),
    )
    if polling or any(unsettled):
        return _POLL_SECONDS
    if status.route or _changes_unseen(pipeline, observed.children):
        return _WATCHFUL_SECONDS
    pods = (*observed.pods, *(pod for pod in observed.job_pods if pod.live))
    ageing = any(not pod.live or pod.unschedulable or (pod.exit and not pod.ready) for pod in pods)
    return _DEADLINE_SECONDS if ageing else None
