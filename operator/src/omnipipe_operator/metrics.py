"""The operator's own metrics."""

from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from omnipipe.protocol.instruments import Instruments
from omnipipe.protocol.metrics import Metric, Tier
from omnipipe_operator.api.pipeline import TIERS, OmniPipeline
from omnipipe_operator.api.status import ColdStart

_RESULTS = {"result": ("ok", "error")}
_OF_TIER = dict.fromkeys(("namespace", "pipeline", "tier"), ())
_WRITTEN = (
    *("ConfigMap", "Deployment", "Event", "HTTPRoute", "Job", "NetworkPolicy"),
    *("OmniPipeline", "PodDisruptionBudget", "Secret", "Service"),
)

DESIRED_REPLICAS = Metric("omnipipe_desired_replicas", "Replicas aimed at.", _OF_TIER)
READY_REPLICAS = Metric("omnipipe_ready_replicas", "Replicas that are ready.", _OF_TIER)
MAX_REPLICAS = Metric("omnipipe_max_replicas", "The bound on an autoscaled tier.", _OF_TIER)
CONDITION = Metric(
    "omnipipe_pipeline_condition",
    "Whether a condition of a pipeline's status holds.",
    dict.fromkeys(("namespace", "pipeline", "condition"), ()),
)
START_WAIT_SECONDS = Metric(
    "omnipipe_start_wait_seconds",
    "How long each phase before the start of a pipeline's newest thinker took.",
    {"namespace": (), "pipeline": (), "phase": tuple(ColdStart.model_fields)},
)
RECONCILES = Metric("omnipipe_operator_reconciles_total", "Passes over a pipeline.", _RESULTS)
RECONCILE_SECONDS = Metric(
    "omnipipe_operator_reconcile_duration_seconds",
    "The time that a pass takes to decide and write.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30),
)
SCALING_DECISIONS = Metric(
    "omnipipe_operator_scaling_decisions_total",
    "Changes of replicas by the autoscaler.",
    {"tier": get_args(Tier), "direction": ("up", "down")},
)
WRITES = Metric(
    "omnipipe_operator_writes_total",
    "Writes sent to the API server, the Lease aside.",
    {"kind": _WRITTEN},
)
LOAD_READS = Metric("omnipipe_operator_load_reads_total", "Reads of a pod's metrics.", _RESULTS)
QUEUE_DEPTH = Metric("omnipipe_operator_queue_depth", "Pipelines in a pass, or waiting for one.")
LEADER = Metric("omnipipe_operator_leader", "Whether this process holds the Lease.")


class OperatorMetrics(Instruments):
    def __init__(self) -> None:
        super().__init__()
        self.reconciles = self.counter(RECONCILES)
        self.scaling_decisions = self.counter(SCALING_DECISIONS)
        self.writes = self.counter(WRITES)
        self.load_reads = self.counter(LOAD_READS)
        self.queue_depth = self.gauge(QUEUE_DEPTH)
        self.leader = self.gauge(LEADER)
        self.reconcile_seconds = self.histogram(RECONCILE_SECONDS)

    def follow(self, pipelines: Callable[[], Iterable[OmniPipeline]]) -> None:
        self.registry.register(_Pipelines(pipelines))


class _Pipelines(Collector):
    """Reads each status when scraped, so that a deleted pipeline leaves no series behind."""

    def __init__(self, pipelines: Callable[[], Iterable[OmniPipeline]]) -> None:
        self._pipelines = pipelines

    def collect(self) -> Iterator[GaugeMetricFamily]:
        desired, ready, most = map(_gauge, (DESIRED_REPLICAS, READY_REPLICAS, MAX_REPLICAS))
        conditions, waits = _gauge(CONDITION), _gauge(START_WAIT_SECONDS)
        for pipeline in self._pipelines():
            key = (pipeline.id.namespace, pipeline.id.name)
            for tier in TIERS:
                if status := pipeline.status.tier(tier):
                    desired.add_metric((*key, tier), status.desired_replicas)
                    ready.add_metric((*key, tier), status.ready_replicas)
                if policy := pipeline.spec.tier(tier).autoscaling:
                    most.add_metric((*key, tier), policy.max_replicas)
            for condition in pipeline.status.conditions:
                conditions.add_metric((*key, condition.type), condition.status == "True")
            for phase, seconds in pipeline.status.cold_start.model_dump(exclude_none=True).items():
                waits.add_metric((*key, phase), seconds)
        yield from (desired, ready, most, conditions, waits)


def _gauge(metric: Metric) -> GaugeMetricFamily:
    return GaugeMetricFamily(metric.name, metric.help, labels=list(metric.labels))
