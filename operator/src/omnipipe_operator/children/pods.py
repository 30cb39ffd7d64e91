"""The pod template of either tier."""

import math
from pathlib import PurePosixPath

from omnipipe.protocol import ports
from omnipipe.protocol.flags import variable
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.spec import GPU
from omnipipe_operator.children import names, runtime, sizes
from omnipipe_operator.children.revision import Revision

START_SECONDS = 3600
TOKEN_KEY = "token"
TOKEN_VARIABLE = variable("thinker_token")
COMMIT_KEY = "commit"
DIGEST_KEY = "digest"
CLAIM_VOLUME = "omnipipe-claim-"
PICTURE_LIMITS = ("image_max_pixels", "video_max_pixels")

_EXIT_SECONDS = 15
# The runtime ends a start that makes no progress, so the probe need not end a slow one.
_WATCHED_START_SECONDS = 7 * 24 * 3600
# With no other pod ready, a Service sends requests to one that is stopping but still ready.
_REPLACEMENT_SECONDS = 20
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
    drain += _lingering(revision, tier)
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
    if claims := spec.tier(tier).resources.claims:
        pod["resourceClaims"] = [
            each.model_dump(by_alias=True, exclude={"request"}, exclude_none=True)
            for each in claims
        ]
    if tier == "thinker" and spec.thinker.gpus:
        gpu_nodes = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
        pod["tolerations"] = [gpu_nodes, *pod.get("tolerations", [])]
    return pod


def _container(revision: Revision, tier: Tier) -> Manifest:
    spec, options = revision.spec, revision.spec.tier(tier).pod
    watched = tier == "thinker" and revision.since_second(tier)
    start = _WATCHED_START_SECONDS if watched else START_SECONDS
    container: Manifest = {
        "name": tier,
        "image": revision.image(tier),
        "args": [verbatim(flag) for flag in runtime.arguments(revision, tier)[0]],
        "env": _variables(revision, tier),
        "ports": [_PORTS[tier], {"name": "metrics", "containerPort": ports.METRICS}],
        "resources": sizes.resources(revision, tier),
        "startupProbe": _probe("/readyz", period=2, failures=start // 2),
        "readinessProbe": _probe("/readyz", period=5, failures=3),
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "securityContext": _RESTRICTED_CONTAINER | (options.container_security_context or {}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    credentials = [{"secretRef": {"name": ref.name}}] if (ref := spec.model.secret_ref) else []
    if sources := [*credentials, *options.env_from]:
        container["envFrom"] = sources
    if seconds := _lingering(revision, tier):
        container["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(seconds)]}}}
    return container


def _lingering(revision: Revision, tier: Tier) -> int:
    """How long a deleted pod goes on serving before it is told to stop."""
    lone = tier == "preprocessor" and revision.lone_preprocessor and revision.since_second(tier)
    return _REPLACEMENT_SECONDS * lone


def _variables(revision: Revision, tier: Tier) -> list[Manifest]:
    token = {"name": revision.token_secret, "key": TOKEN_KEY}
    found: dict[str, Manifest] = {
        "HOME": {"value": runtime.HOME},
        TOKEN_VARIABLE: {"valueFrom": {"secretKeyRef": token}},
    }
    # Read as a container starts, so that a new value reaches later pods and restarts none.
    for setting, key in _read_at_start(revision, tier).items():
        entry = {"name": revision.child("commit"), "key": key, "optional": True}
        found[variable(setting)] = {"valueFrom": {"configMapKeyRef": entry}}
    for each in revision.spec.tier(tier).pod.env:
        text = {"value": verbatim(each.value)} if each.value else {}
        found[each.name] = text | ({"valueFrom": each.value_from} if each.value_from else {})
    return [{"name": name, **source} for name, source in found.items()]


def _read_at_start(revision: Revision, tier: Tier) -> dict[str, str]:
    """Keys of the revision's ConfigMap, by the setting that each gives."""
    keys = {"model_commit": COMMIT_KEY} if revision.unpinned else {}
    if tier == "thinker" and revision.since_second(tier):
        if not revision.spec.model.source.startswith("hf://"):
            keys["model_digest"] = DIGEST_KEY
        if revision.spec.thinker.gpus:
            keys |= {limit: limit for limit in PICTURE_LIMITS}
    return keys


def picture_limits(revision: Revision) -> dict[str, str]:
    """Entries for the revision's ConfigMap, from which a thinker sizes its encoders' memory."""
    options, read = revision.spec.media.options, _read_at_start(revision, "thinker")
    given = options.model_dump(include=set(PICTURE_LIMITS), exclude_none=True)
    return {key: str(value) for key, value in given.items() if key in read}


def _volumes(revision: Revision, tier: Tier) -> tuple[list[Manifest], list[Manifest]]:
    options = revision.spec.tier(tier).pod
    taken = [mount.get("mountPath") for mount in options.volume_mounts]
    volumes, mounts = [], []
    for path, source in runtime.volumes(revision, tier).items():
        if path not in taken:
            name = _volume_name(PurePosixPath(path))
            volumes.append({"name": name, **source})
            mounts.append({"name": name, "mountPath": path})
    return [*volumes, *options.volumes], [*mounts, *options.volume_mounts]


def _volume_name(path: PurePosixPath) -> str:
    if path.is_relative_to(runtime.CLAIMS):  # a claim's name may be too long for a volume's
        return f"{CLAIM_VOLUME}{names.digest(path.name)}"
    return "omnipipe-" + ("home" if str(path) == runtime.HOME else path.name)


def _probe(path: str, period: int, failures: int) -> Manifest:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def verbatim(text: str) -> str:
    """The kubelet expands `$(NAME)` and turns `$$` into `$`."""
    return text.replace("$", "$$")
