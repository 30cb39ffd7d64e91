"""What pipelines share: turns to upgrade, GPUs that are being handed over, and nodes."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from omnipipe_operator.decisions.observed import Fleet, Pod
from omnipipe_operator.decisions.revisions import ROLLING_OUT

HANDOVER_SECONDS = 20
"""For a replacement to be created and scheduled, once the pod before it has gone."""


@dataclass
class FleetLedger:
    """Keys are pipelines. The turns are in their statuses too, so a restart loses none."""

    concurrent_upgrades: int
    draining_nodes: set[str] | None = None
    may_run_jobs: bool = True
    _upgrading: set[Hashable] = field(default_factory=set)
    _reserved_until: dict[Hashable, float] = field(default_factory=dict)
    _standing_back: set[Hashable] = field(default_factory=set)

    def view(self, key: Hashable, pods: Iterable[Pod], now: float) -> Fleet:
        self._reserved_until = {k: at for k, at in self._reserved_until.items() if at > now}
        if not self._reserved_until or key in self._reserved_until:
            self._standing_back.discard(key)
        elif any(waits_for_gpu(pod) for pod in pods):
            self._standing_back.add(key)
        holder = min(map(str, self._reserved_until)) if key in self._standing_back else ""
        return Fleet(
            may_upgrade=key in self._upgrading or len(self._upgrading) < self.concurrent_upgrades,
            gpu_reserved_by=holder,
            draining_nodes=None if self.draining_nodes is None else frozenset(self.draining_nodes),
            may_run_jobs=self.may_run_jobs,
        )

    def note_upgrade(self, key: Hashable, upgrade: str) -> None:
        (self._upgrading.add if upgrade == ROLLING_OUT else self._upgrading.discard)(key)

    def note_handover(self, key: Hashable, frees_gpu: bool, now: float) -> bool:
        """Returns whether a reservation begins, of which waiting pipelines must hear."""
        until = self._reserved_until.get(key)
        if frees_gpu:
            self._reserved_until[key] = math.inf
        elif until == math.inf:
            self._reserved_until[key] = now + HANDOVER_SECONDS
        return frees_gpu and until is None


def waits_for_gpu(pod: Pod) -> bool:
    return pod.tier == "thinker" and pod.live and bool(pod.unschedulable)
