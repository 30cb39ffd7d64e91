"""From the API server's objects to the small values that the operator keeps."""

from dataclasses import dataclass
from datetime import datetime

from omnipipe_operator.api.pipeline import (
    KIND,
    Identity,
    InvalidPipelineError,
    Manifest,
    OmniPipeline,
    status_of,
)
from omnipipe_operator.api.status import PipelineStatus
from omnipipe_operator.children import names, pods
from omnipipe_operator.decisions.observed import Child, ContainerExit, Pod


@dataclass(frozen=True)
class Unusable:
    """A resource that the CRD let through and the operator cannot read."""

    id: Identity
    status: PipelineStatus
    message: str


Summary = OmniPipeline | Unusable | Child | Pod


def summarise(kind: str, manifest: Manifest) -> Summary | None:
    """None for a pipeline that is being deleted: its children must not come back."""
    if kind != KIND:
        return pod(manifest) if kind == "Pod" else child(kind, manifest)
    if manifest["metadata"].get("deletionTimestamp"):
        return None
    try:
        return OmniPipeline.of(manifest)
    except InvalidPipelineError as error:
        return Unusable(Identity.of(manifest), status_of(manifest), str(error))


def child(kind: str, manifest: Manifest) -> Child:
    meta, spec, data = manifest["metadata"], manifest.get("spec", {}), manifest.get("data", {})
    labels, owners = meta.get("labels", {}), meta.get("ownerReferences", [])
    selector = spec.get("selector", {}) if kind == "Service" else {}
    return Child(
        kind=kind,
        name=meta["name"],
        uid=meta["uid"],
        owner=next((owner["uid"] for owner in owners if owner.get("controller")), ""),
        content=names.digest((meta["uid"], labels, owners, spec, data), 16),
        created=meta["creationTimestamp"],
        tier=labels.get(names.TIER, ""),
        revision=labels.get(names.REVISION, ""),
        replicas=spec.get("replicas", 0),
        failure=_condition(manifest, "ReplicaFailure", "True").get("message", ""),
        selects=selector.get(names.REVISION, ""),
        commit=data.get(pods.COMMIT_KEY, ""),
    )


def pod(manifest: Manifest) -> Pod:
    meta, status = manifest["metadata"], manifest.get("status", {})
    labels = meta.get("labels", {})
    tier = labels.get(names.TIER, "")
    main = _first(status.get("containerStatuses", []), name=tier)
    holding = _first(status.get("initContainerStatuses", []), ready=False) or main
    state = holding.get("state", {})
    waiting = state.get("waiting", {})
    last = state.get("terminated") or holding.get("lastState", {}).get("terminated")
    started = state.get("running", {}).get("startedAt")
    unscheduled = _condition(manifest, "PodScheduled", "False")
    evicted = status.get("reason") == "Evicted"
    changes = (each.get("lastTransitionTime") for each in status.get("conditions", []))
    return Pod(
        name=meta["name"],
        tier=tier,
        revision=labels.get(names.REVISION, ""),
        template=labels.get(names.TEMPLATE, ""),
        address=status.get("podIP", ""),
        ready=bool(_condition(manifest, "Ready", "True")),
        running="running" in main.get("state", {}),
        restarts=holding.get("restartCount", 0),
        stop_by=_time(meta["deletionTimestamp"]) if meta.get("deletionTimestamp") else None,
        ended=status.get("phase") in ("Succeeded", "Failed"),
        evicted=status.get("message", "evicted") if evicted else "",
        evicted_at=_time(max(filter(None, [*changes, meta["creationTimestamp"]]))) * evicted,
        unschedulable=unscheduled.get("message", "") * (unscheduled.get("reason") != _GATED),
        mounting=bool(waiting and _condition(manifest, "PodReadyToStartContainers", "False")),
        waiting=waiting.get("reason", ""),
        waiting_message=waiting.get("message", ""),
        exit=last and _exit(last),
        container=holding.get("name", ""),
        running_since=_time(started) if started else None,
    )


def _exit(ended: Manifest) -> ContainerExit:
    began, finished = ended.get("startedAt"), ended.get("finishedAt")
    seconds = _time(finished) - _time(began) if began and finished else 0
    return ContainerExit(
        ended["exitCode"], ended.get("reason", ""), ended.get("message", ""), seconds
    )


def mount_failure(events: list[Manifest]) -> str:
    """What a pod's Events say holds up its volumes, if anything does."""
    told = (
        event["message"]
        for reason, least in _MOUNT_FAILURES.items()
        for event in events
        if event["reason"] == reason and event.get("count", 1) >= least
    )
    return next(told, "")


# The attacher's words come first: the kubelet only says that it has timed out. A healthy mount may
# fail once or twice, until the node's caches and permissions have caught up with a new pod.
_MOUNT_FAILURES = {"FailedAttachVolume": 1, "FailedMount": 3}
_GATED = "SchedulingGated"  # held on purpose, by a queue such as Kueue


def _condition(manifest: Manifest, kind: str, status: str) -> Manifest:
    return _first(manifest.get("status", {}).get("conditions") or [], type=kind, status=status)


def _first(items: list[Manifest], **fields: object) -> Manifest:
    return next((item for item in items if fields.items() <= item.items()), {})


def _time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
