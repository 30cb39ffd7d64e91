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
from omnipipe_operator.children import names, pods, runtime
from omnipipe_operator.decisions.observed import Child, ContainerExit, Listener, Pod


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
    template = spec.get("template", {})
    pod_spec = template.get("spec", {})
    refusal, accepted = _route_verdict(manifest)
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
        failure=_condition(manifest, "ReplicaFailure", "True").get("message", refusal),
        selects=selector.get(names.REVISION, ""),
        commit=data.get(pods.COMMIT_KEY, ""),
        digest=data.get(pods.DIGEST_KEY, ""),
        image=_first(pod_spec.get("containers", [])).get("image", ""),
        release=labels.get(names.RELEASE, ""),
        inputs=labels.get(names.INPUTS, ""),
        template=template.get("metadata", {}).get("labels", {}).get(names.TEMPLATE, ""),
        token=_token(pod_spec),
        adapter_claims=_adapter_claims(pod_spec),
        limited=names.LIMITED in labels,
        gated={"name": names.GPU_GATE} in pod_spec.get("schedulingGates", []),
        succeeded=accepted or bool(_condition(manifest, "Complete", "True")),
    )


def _token(pod_spec: Manifest) -> str:
    variables = _first(pod_spec.get("containers", [])).get("env", [])
    source = _first(variables, name=pods.TOKEN_VARIABLE).get("valueFrom", {})
    return str(source.get("secretKeyRef", {}).get("name", ""))


def _adapter_claims(pod_spec: Manifest) -> frozenset[str] | None:
    mounts = _first(pod_spec.get("containers", [])).get("volumeMounts", [])
    if not _first(mounts, mountPath=runtime.ADAPTERS):
        return None
    ours = (each for each in pod_spec["volumes"] if each["name"].startswith(pods.CLAIM_VOLUME))
    claims = (each.get("persistentVolumeClaim") for each in ours)
    return frozenset(claim["claimName"] for claim in claims if claim)


def claim_fault(claim: Manifest | None) -> str:
    """Why no new pod could read files from a PersistentVolumeClaim, if that is so."""
    if claim is None:
        return "does not exist"
    if claim["metadata"].get("deletionTimestamp"):
        return "is being deleted"
    return "" if claim.get("status", {}).get("phase") == "Bound" else "is bound to no volume"


def _route_verdict(route: Manifest) -> tuple[str, bool]:
    """Why its Gateway refuses the present version of an HTTPRoute, and whether it accepts it."""
    generation = route["metadata"].get("generation")
    said = [
        each
        for parent in route.get("status", {}).get("parents", [])
        for each in parent.get("conditions", [])
        if each["type"] in ("Accepted", "ResolvedRefs")
        and each.get("observedGeneration", generation) == generation
    ]
    if refused := _first(said, status="False"):
        return ": ".join(filter(None, (refused["reason"], refused.get("message")))), False
    return "", bool(_first(said, type="Accepted", status="True"))


def listeners(gateway: Manifest) -> tuple[Listener, ...]:
    address = _first(gateway.get("status", {}).get("addresses", [])).get("value", "")
    address = f"[{address}]" if ":" in address else address
    return tuple(
        Listener(each["name"], each["protocol"], each["port"], each.get("hostname", address))
        for each in gateway["spec"]["listeners"]
        if each["protocol"] in ("HTTP", "HTTPS")
    )


def draining(node: Manifest) -> bool:
    """Whether it is cordoned, or a node autoscaler is about to remove it."""
    spec = node.get("spec", {})
    tainted = any(taint["key"] in _REMOVAL_TAINTS for taint in spec.get("taints", []))
    return bool(spec.get("unschedulable")) or tainted


def pod(manifest: Manifest) -> Pod:
    meta, status = manifest["metadata"], manifest.get("status", {})
    labels = meta.get("labels", {})
    tier = labels.get(names.TIER, "")
    containers = status.get("containerStatuses", [])
    main = _first(containers, name=tier)
    # A sidecar is an init container too, and is not ready once its Job's pod has succeeded.
    inits = [] if status.get("phase") == "Succeeded" else status.get("initContainerStatuses", [])
    holding = _first(inits, ready=False) or main
    state = holding.get("state", {})
    waiting = state.get("waiting", {})
    last = state.get("terminated") or holding.get("lastState", {}).get("terminated")
    started = state.get("running", {}).get("startedAt")
    unscheduled = _condition(manifest, "PodScheduled", "False")
    scheduled = _condition(manifest, "PodScheduled", "True").get("lastTransitionTime")
    ready = _condition(manifest, "Ready", "True")
    evicted = status.get("reason") == "Evicted"
    changes = (each.get("lastTransitionTime") for each in status.get("conditions", []))
    return Pod(
        name=meta["name"],
        tier=tier,
        revision=labels.get(names.REVISION, ""),
        template=labels.get(names.TEMPLATE, ""),
        address=status.get("podIP", ""),
        ready=bool(ready),
        ready_since=_time(ready.get("lastTransitionTime") or meta["creationTimestamp"]),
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
        node=manifest.get("spec", {}).get("nodeName", ""),
        token=_token(manifest.get("spec", {})),
        gated=bool(manifest.get("spec", {}).get("schedulingGates")),
        created=_time(meta["creationTimestamp"]),
        scheduled=_time(scheduled) if scheduled else None,
        outlived=main.get("state", {}).get("terminated", {}).get("exitCode") == 0
        and any("running" in each.get("state", {}) for each in containers),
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
_REMOVAL_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_GATED = "SchedulingGated"  # held on purpose, by a queue such as Kueue


def _condition(manifest: Manifest, kind: str, status: str) -> Manifest:
    return _first(manifest.get("status", {}).get("conditions") or [], type=kind, status=status)


def _first(items: list[Manifest], **fields: object) -> Manifest:
    return next((item for item in items if fields.items() <= item.items()), {})


def _time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
