"""Live calls stay in the revision where they began, so a rollout cannot move them with traffic."""

import math

from omnipipe_operator.api.spec import Spec
from omnipipe_operator.decisions.observed import Observed


def thinkers_needed(spec: Spec, observed: Observed, revision: str, successor: str) -> int:
    """The thinkers that a revision with open calls keeps busy; 0 if it has no calls.

    It is also 0 once `successor` has waited a whole drainTimeout since its last pod got ready,
    so that callers who keep arriving cannot hold up a rollout for ever.
    """
    steps = (pod.ready_since for pod in observed.pods_of(revision=successor) if pod.serves)
    if observed.now - max(steps, default=observed.now) >= spec.rollout.drain_timeout:
        return 0
    found = (observed.readings.get(pod.name) for pod in observed.pods_of(revision=revision))
    readings = [reading for reading in found if reading]
    if not any(reading.calls for reading in readings):
        return 0
    return max(1, math.ceil(sum(reading.load.get("thinker", 0) for reading in readings)))
