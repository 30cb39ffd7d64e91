"""replicas = ceil(load / targetLoad): up at once, down after a delay, and to zero when idle."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.spec import Autoscaling
from omnipipe_operator.decisions.observed import Observed, Reading

PATIENCE_SECONDS = 15
"""How long a pod may be unreadable before that is more than a hiccup."""

_COLD_SECONDS = 15
"""For DNS to name the first pod, and its backlog to leave the 10 s that load is averaged over."""

_ROUNDING = 1e-6


@dataclass(frozen=True)
class LoadSample:
    load: float = 0
    ready: int = 0
    """Pods of the tier that are ready."""
    requests: Mapping[str, float] | None = None
    """Requests received so far, by preprocessor."""
    unread_for: float | None = None
    """For how long part of the load has been unknown."""
    calls: float = 0
    """Live calls that are open. Each may need a thinker at any moment."""


@dataclass(frozen=True)
class ScalingHistory:
    """All that is remembered of one tier between samples."""

    peaks: tuple[tuple[float, int], ...]
    """(when, replicas) that were called for within the delay and not outdone since."""
    requests: Mapping[str, float] | None = None
    cold_at: float = -math.inf
    """When the tier last had no pod ready."""

    @classmethod
    def starting_at(cls, replicas: int, now: float) -> "ScalingHistory":
        """Nothing is known of the time before, so a whole delay passes before any scale-down."""
        return cls(((now, replicas),))

    @property
    def replicas(self) -> int:
        return self.peaks[0][1]


def scale(
    policy: Autoscaling, scaler: ScalingHistory, sample: LoadSample, now: float
) -> ScalingHistory:
    cold_at = scaler.cold_at if sample.ready else now
    called_for = _called_for(policy, scaler, sample, cold=now - cold_at < _COLD_SECONDS)
    recent = [peak for peak in scaler.peaks if now - peak[0] < policy.scale_down_delay]
    peaks = [peak for peak in recent if peak[1] > called_for] + [(now, called_for)]
    bounded = ((at, min(max(n, policy.min_replicas), policy.max_replicas)) for at, n in peaks)
    requests = sample.requests
    if sample.unread_for is not None and requests is not None:
        requests = {**(scaler.requests or {}), **requests}
    return ScalingHistory(tuple(bounded), requests, cold_at)


def _called_for(
    policy: Autoscaling, scaler: ScalingHistory, sample: LoadSample, *, cold: bool
) -> int:
    by_load = math.ceil(sample.load / policy.target_load - _ROUNDING)
    # If no request can be seen, a pipeline at zero would never wake.
    blind = (sample.unread_for or 0) >= PATIENCE_SECONDS
    wanted = int(by_load > 0 or sample.calls > 0 or blind or _requested(scaler, sample))
    if cold:  # the backlog of a cold start says nothing of the steady load
        return max(wanted, scaler.replicas)
    if sample.unread_for is not None:
        return max(wanted, by_load, scaler.replicas)
    return max(wanted, by_load)


def _requested(scaler: ScalingHistory, sample: LoadSample) -> bool:
    if scaler.requests is None or sample.requests is None:
        return False
    return any(count != scaler.requests.get(pod, 0) for pod, count in sample.requests.items())


def sample(observed: Observed, tier: Tier) -> LoadSample:
    """Preprocessors count towards both tiers: a request that waits for a thinker is its load."""
    pods = observed.pods_of(None if tier == "thinker" else tier)
    unread = Reading(error="not read yet")
    readings = {pod: observed.readings.get(pod.name, unread) for pod in pods}
    read = {pod: reading for pod, reading in readings.items() if not reading.error}
    failing = [readings[pod].failing_for for pod in pods if pod.serves and pod not in read]
    requests = {pod.name: each.requests for pod, each in read.items() if pod.tier == "preprocessor"}
    return LoadSample(
        load=sum(reading.load.get(tier, 0) for reading in read.values()),
        ready=sum(pod.serves for pod in pods if pod.tier == tier),
        requests=requests,
        unread_for=max(failing, default=None),
        calls=sum(reading.calls for reading in read.values()),
    )
