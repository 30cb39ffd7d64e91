"""The pod template of either tier."""

import math
from pathlib import PurePosixPath

from omnipipe.protocol import ports
from omnipipe.protocol.flags import to_flags, variable
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.spec import GPU
from omnipipe_operator.children import names, runtime, sizes
from omnipipe_operator.children.revision import Revision

START_SECONDS = 3600
TOKEN_KEY = "token"
COMMIT_KEY = "commit"

_EXIT_SECONDS = 15
_CACHE_GROUP = 65532
_RESTRICTED_POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_RESTRICTED_CONTAINER = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
}
_PORTS: dict[Tier, Manifest] = {
    "preprocessor": {"name": "http", "containerPort": ports.API},
    "thinker": {"name": "work", "containerPort": ports.WORK},
}
_PASSED_THROUGH = {
    "affinity",
    "image_pull_secrets",
    "node_selector",
    "priority_class_name",
    "runtime_class_name",
    "service_account_name",
    "tolerations",
    "topology_spread_constraints",
}


def template(revision: Revision, tier: Tier) -> Manifest:
    options = revision.spec.tier(tier).pod
    meta: Manifest = {
        "labels": options.labels | names.labels(revision.owner.name, tier, revision.name)
    }
    if options.annotations:
        meta["annotations"] = options.annotations
    spec = _pod(revision, tier)
    # Tells pods that match the resource from those that a rolling update has yet to replace.
    meta["labels"][names.TEMPLATE] = names.digest((meta, spec))
    return {"metadata": meta, "spec": spec}


def _pod(revision: Revision, tier: Tier) -> Manifest:
    spec, options = revision.spec, revision.spec.tier(tier).pod
    volumes, mounts = _volumes(revision, tier)
    drain = runtime.DRAIN_DELAY[tier] + math.ceil(spec.rollout.drain_timeout)
    security: Manifest = dict(_RESTRICTED_POD)
    if tier == "thinker" and spec.model.cache_claim:
        security |= {"fsGroup": _CACHE_GROUP, "fsGroupChangePolicy": "OnRootMismatch"}
    pod: Manifest = {
        "containers": [_container(revision, tier) | {"volumeMounts": mounts}],
        "volumes": volumes,
        "securityContext": security | (options.security_context or {}),
        "terminationGracePeriodSeconds": drain + _EXIT_SECONDS,
        "automountServiceAccountToken": False,
        # A Service named omnipipe would otherwise set OMNIPIPE_PORT.
        "enableServiceLinks": False,
        # As process 1, a tier would lose a SIGTERM that came before its handler, and keep its
        # GPU for the whole grace period.
        "shareProcessNamespace": True,
    }
    pod |= options.model_dump(
        mode="json", include=_PASSED_THROUGH, by_alias=True, exclude_defaults=True
    )
    if options.init_containers:
        restricted = {"securityContext": _RESTRICTED_CONTAINER}
        pod["initContainers"] = [restricted | each for each in options.init_containers]
    if tier == "thinker" and spec.thinker.gpus:
        gpu_nodes = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
        pod["tolerations"] = [gpu_nodes, *pod.get("tolerations", [])]
    return pod


def _container(revision: Revision, tier: Tier) -> Manifest:
    spec, options = revision.spec, revision.spec.tier(tier).pod
    settings = runtime.thinker_settings if tier == "thinker" else runtime.preprocessor_settings
    container = {
        "name": tier,
        "image": revision.image(tier),
        "args": [_verbatim(flag) for flag in to_flags(settings(revision))],
        "env": _variables(revision, tier),
        "ports": [_PORTS[tier], {"name": "metrics", "containerPort": ports.METRICS}],
        "resources": sizes.resources(spec, tier),
        "startupProbe": _probe("/readyz", period=2, failures=START_SECONDS // 2),
        "readinessProbe": _probe("/readyz", period=5, failures=3),
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "securityContext": _RESTRICTED_CONTAINER | (options.container_security_context or {}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    credentials = [{"secretRef": {"name": ref.name}}] if (ref := spec.model.secret_ref) else []
    if sources := [*credentials, *options.env_from]:
        container["envFrom"] = sources
    return container


def _variables(revision: Revision, tier: Tier) -> list[Manifest]:
    token = {"name": revision.token_secret, "key": TOKEN_KEY}
    found: dict[str, Manifest] = {
        "HOME": {"value": runtime.HOME},
        variable("thinker_token"): {"valueFrom": {"secretKeyRef": token}},
    }
    if revision.unpinned:
        # Read as a container starts, so the commit reaches later pods and restarts none.
        commit = {"name": revision.child("commit"), "key": COMMIT_KEY, "optional": True}
        found[variable("model_commit")] = {"valueFrom": {"configMapKeyRef": commit}}
    for each in revision.spec.tier(tier).pod.env:
        text = {"value": _verbatim(each.value)} if each.value else {}
        found[each.name] = text | ({"valueFrom": each.value_from} if each.value_from else {})
    return [{"name": name, **source} for name, source in found.items()]


def _volumes(revision: Revision, tier: Tier) -> tuple[list[Manifest], list[Manifest]]:
    options = revision.spec.tier(tier).pod
    taken = [mount.get("mountPath") for mount in options.volume_mounts]
    volumes, mounts = [], []
    for path, source in runtime.volumes(revision.spec, tier).items():
        if path not in taken:
            name = "omnipipe-" + ("home" if path == runtime.HOME else PurePosixPath(path).name)
            volumes.append({"name": name, **source})
            mounts.append({"name": name, "mountPath": path})
    return [*volumes, *options.volumes], [*mounts, *options.volume_mounts]


def _probe(path: str, period: int, failures: int) -> Manifest:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _verbatim(text: str) -> str:
    """The kubelet expands `$(NAME)` and turns `$$` into `$`."""
    return text.replace("$", "$$")
