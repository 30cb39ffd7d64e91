"""From the sizes that the rollout asks for to each revision's Deployments."""

from dataclasses import dataclass

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.children import manifests, names
from omnipipe_operator.children.revision import Revision
from omnipipe_operator.decisions import adapters, problems
from omnipipe_operator.decisions.observed import Child, Observed, Pod
from omnipipe_operator.decisions.rollout import RevisionState

ROOM_SECONDS = 300
"""How long a drain waits for a replacement to find a node, which an autoscaler may have to add."""


@dataclass(frozen=True)
class PlannedDeployment:
    """One tier of one revision. With no manifest, its Deployment is only resized."""

    live: Child | None
    replicas: int
    manifest: Manifest | None = None

    @property
    def template(self) -> str:
        """The template label of the pods that it should have."""
        return _label(self.manifest) if self.manifest else self.live.template if self.live else ""


def workload(
    revision: Revision | None,
    observed: Observed,
    state: RevisionState,
    tier: Tier,
    replicas: int,
    *,
    keep_template: bool,
) -> PlannedDeployment:
    """`keep_template` leaves existing pods as they are, even if `revision` describes others."""
    live = observed.deployment(tier, state.name)
    pods = [pod for pod in observed.pods_of(tier, state.name) if pod.live]
    # A thinker that waits for a GPU would take the one that another pipeline frees for itself.
    stands_back = tier == "thinker" and bool(observed.fleet.gpu_reserved_by)
    if stands_back:
        replicas = min(replicas, sum(pod.placed for pod in pods))
    if revision is None or (keep_template and not live and not replicas):
        return PlannedDeployment(live, replicas)
    revision = adapters.with_mounts(revision, observed, tier)
    manifest = manifests.deployment(revision, tier, replicas)
    # A template that only the operator's own code has changed is no reason to restart a pod.
    differs = live and live.template != _label(manifest) and not live.gated
    if live and differs and (keep_template or live.inputs == revision.inputs(tier)):
        return PlannedDeployment(live, replicas)
    outdated = [pod for pod in pods if pod.template != _label(manifest)]
    # A pod that does not work would hold its GPU against the very change that mends it.
    useless = not state.proven or all_fail(outdated, observed.now)
    if outdated and useless and not any(pod.ready for pod in pods):
        manifest = manifests.deployment(revision, tier, replicas, at_once=True)
    elif outdated and stands_back:  # a rolling update's surge pod cannot be scaled away
        manifest["spec"]["template"]["spec"]["schedulingGates"] = [{"name": names.GPU_GATE}]
    return PlannedDeployment(live, replicas, manifest)


def all_fail(pods: list[Pod], now: float) -> bool:
    return bool(pods) and all(not pod.ready and problems.of_exit(pod, now) for pod in pods)


def fewest_in_drain(spec: Spec, observed: Observed, tier: Tier, replicas: int) -> int | None:
    """1 for a tier whose only pod must be replaced before a drain evicts it.

    0 once no replacement has found room, and None where maxUnavailable says enough.
    """
    spare = tier == "preprocessor" or spec.rollout.max_surge > 0
    chosen = spec.rollout.max_unavailable in (0, "0%", "100%")
    if replicas != 1 or not spare or chosen or observed.fleet.draining_nodes is None:
        return None
    return 0 if stranded(observed, tier) and _no_room(observed, tier) else 1


def _no_room(observed: Observed, tier: Tier) -> bool:
    """A replacement may lack a node, quota, or a ReadWriteOnce claim that the old pod holds."""
    refused = any(c.failure for c in observed.children if (c.kind, c.tier) == ("Deployment", tier))
    return refused or any(
        pod.unschedulable or (pod.mounting and observed.mount_failures.get(pod.name))
        for pod in observed.pods_of(tier)
        if pod.live and observed.now - pod.created >= ROOM_SECONDS
    )


def stranded(observed: Observed, tier: Tier, revision: str | None = None) -> bool:
    """Whether a pod that serves is on a node that is being drained."""
    nodes = observed.fleet.draining_nodes or ()
    return any(pod.serves and pod.node in nodes for pod in observed.pods_of(tier, revision))


def _label(deployment: Manifest) -> str:
    return str(deployment["spec"]["template"]["metadata"]["labels"][names.TEMPLATE])
