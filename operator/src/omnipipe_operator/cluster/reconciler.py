"""One pass over one pipeline: observe, decide, write, report."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import TIERS, Identity, OmniPipeline
from omnipipe_operator.api.status import PipelineStatus
from omnipipe_operator.children.revision import Images
from omnipipe_operator.cluster.api import KubeApi
from omnipipe_operator.cluster.readings import PodScraper, Readings
from omnipipe_operator.cluster.store import ObjectStore, PipelineKey
from omnipipe_operator.cluster.summaries import Unusable, mount_failure
from omnipipe_operator.cluster.writer import Applied, ClusterWriter
from omnipipe_operator.decisions import plan, report
from omnipipe_operator.decisions.observed import Child, Observed, Pod
from omnipipe_operator.decisions.scaling import ScalingHistory
from omnipipe_operator.metrics import OperatorMetrics

_PASSES_AT_ONCE = 8
_LOAD_SECONDS = 2.0
_POLL_SECONDS = 5.0
"""For what no watch reports: Events, other people's objects, a pod that could not be read."""
_DEADLINE_SECONDS = 60.0


@dataclass
class _Memory:
    """Losing it is safe: children are applied once more, and scale-downs wait a whole delay."""

    uid: str
    scalers: Mapping[Tier, ScalingHistory] = field(default_factory=dict)
    readings: Readings = field(default_factory=Readings)
    applied: Applied = field(default_factory=dict)
    mounts: dict[str, tuple[float, str]] = field(default_factory=dict)
    """By pod: when its Events were last looked at, and the failure that they told of."""


class Reconciler:
    def __init__(
        self,
        api: KubeApi,
        store: ObjectStore,
        reader: PodScraper,
        metrics: OperatorMetrics,
        images: Images,
    ) -> None:
        self._api = api
        self._store = store
        self._reader = reader
        self._metrics = metrics
        self._images = images
        self._writer = ClusterWriter(api, store, metrics)
        self._memories: dict[PipelineKey, _Memory] = {}
        self._turns = asyncio.Semaphore(_PASSES_AT_ONCE)

    async def __call__(self, key: PipelineKey) -> float | None:
        """Returns the seconds until another pass is due even if nothing changes."""
        try:
            # Outside the turn, so that pods that do not answer hold up no other pipeline.
            await self._read_pods(key)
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
            if pipeline:
                status = report.invalid(pipeline.id, pipeline.status, pipeline.message, time.time())
                await self._publish(pipeline.id, pipeline.status, status)
            return None
        memory = self._memory(key, pipeline)
        observed = self._observe(key, memory)
        wanted = plan.desired(pipeline, observed, memory.scalers, self._images)
        memory.scalers = wanted.scalers
        refusals = await self._writer.carry_out(wanted, observed, memory.applied)
        status = report.status(pipeline, observed, wanted, refusals)
        await self._publish(pipeline.id, pipeline.status, status)

        if wanted.scalers:
            return _LOAD_SECONDS
        if refusals or memory.mounts or any(each.error for each in observed.readings.values()):
            return _POLL_SECONDS
        ageing = any(not pod.live or (pod.exit and not pod.ready) for pod in observed.pods)
        return _DEADLINE_SECONDS if ageing else None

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
        return Observed(
            now=time.time(),
            # Children with no owner were orphaned or restored from a backup, and are adopted.
            children=tuple(
                c for c in known if isinstance(c, Child) and c.owner in ("", memory.uid)
            ),
            pods=tuple(pod for pod in known if isinstance(pod, Pod)),
            readings=memory.readings.latest(),
            mount_failures={pod: failure for pod, (_, failure) in memory.mounts.items()},
        )

    async def _read_pods(self, key: PipelineKey) -> None:
        if isinstance(pipeline := self._resource(key), OmniPipeline):
            memory = self._memory(key, pipeline)
            autoscaled = any(pipeline.spec.tier(tier).autoscaling for tier in TIERS)
            pods = self._observe(key, memory).pods
            await self._reader.refresh(memory.readings, pods, load=autoscaled)
            memory.mounts = {
                pod.name: await self._mount(key, pod, memory.mounts.get(pod.name))
                for pod in pods
                if pod.live and pod.mounting
            }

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
