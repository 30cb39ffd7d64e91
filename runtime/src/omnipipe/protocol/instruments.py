"""Prometheus instruments for declared metrics, at zero from the start."""

import itertools
from typing import TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from omnipipe import __version__
from omnipipe.protocol.metrics import MODEL_INFO, Metric, Tier

T = TypeVar("T", Counter, Gauge, Histogram)


class Instruments:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

    def counter(self, metric: Metric) -> Counter:
        made = Counter(metric.name, metric.help, metric.labels, registry=self.registry)
        return zeroed(made, metric)

    def gauge(self, metric: Metric) -> Gauge:
        made = Gauge(metric.name, metric.help, metric.labels, registry=self.registry)
        return zeroed(made, metric)

    def histogram(self, metric: Metric) -> Histogram:
        made = Histogram(
            metric.name, metric.help, metric.labels, buckets=metric.buckets, registry=self.registry
        )
        return zeroed(made, metric)

    def announce(
        self, tier: Tier, model: str, family: str, fingerprint: str, commit: str, digest: str = ""
    ) -> None:
        self.gauge(MODEL_INFO).labels(
            tier, model, family, fingerprint, commit, __version__, digest
        ).set(1)


def zeroed(instrument: T, metric: Metric, **given: tuple[str, ...]) -> T:
    """Starts each series. `given` has the values of labels for which `metric` lists none."""
    if metric.labels:
        for values in itertools.product(*{**metric.labels, **given}.values()):
            instrument.labels(*values)
    return instrument
