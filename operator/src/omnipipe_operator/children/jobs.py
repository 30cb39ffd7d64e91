"""The Jobs that work on the cache claim, with no GPU: one downloads weights, one removes them."""

from collections.abc import Iterable
from dataclasses import replace

from kubernetes.utils import parse_quantity

from omnipipe.protocol import ports
from omnipipe.protocol.flags import to_flags
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.children import names, pods, runtime, sizes
from omnipipe_operator.children.revision import Revision

DOWNLOAD = "weights"
PRUNE = "prune"

# A pod that fails restarts with the kubelet's back-off, as a thinker would.
_RETRIES = 2**31 - 1
_KEPT_SECONDS = 3600
_RESOURCES: dict[str, Manifest] = {
    DOWNLOAD: {"requests": {"cpu": "250m", "memory": "1Gi"}, "limits": {"cpu": 4, "memory": "8Gi"}},
    PRUNE: {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"cpu": 1, "memory": "1Gi"}},
}
_OF_THINKERS_ONLY = ("resourceClaims", "runtimeClassName", "topologySpreadConstraints")
_GPU_NODE_LABELS = ("nvidia.com/gpu.present", "cloud.google.com/gke-accelerator")
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def download(revision: Revision) -> Manifest:
    return _job(revision, DOWNLOAD, "download", to_flags(runtime.download_settings(revision)))


def prune(revision: Revision, keep: Iterable[str]) -> Manifest:
    arguments = [
        f"--model-cache={runtime.CACHE}",
        f"--owner={revision.owner.namespace}/{revision.spec.model.cache_claim}",
        *(f"--keep={snapshot}" for snapshot in sorted(keep)),
    ]
    return _job(revision, PRUNE, "prune", arguments)


def _job(revision: Revision, role: str, command: str, arguments: list[str]) -> Manifest:
    """Its name follows from its pod, since a Job's pod cannot be changed."""
    owner, options = revision.owner, revision.spec.thinker.pod
    pod = _pod(revision, role, command, arguments)
    # An earlier clean-up with the same arguments may still be there, complete.
    occasion = (owner.generation,) * (role == PRUNE)
    name = names.child(owner.name, role, names.digest((revision.name, pod, *occasion)))
    labels = options.labels | names.labels(owner.name, role, revision.name) | {names.TEMPLATE: name}
    # A mesh's sidecar would keep the Job from ever ending.
    unmeshed = {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
    meta = {"labels": labels, "annotations": options.annotations | unmeshed}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": names.metadata(owner, name, role, revision.name),
        "spec": {
            "backoffLimit": _RETRIES,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": meta, "spec": pod},
        },
    }


def _pod(revision: Revision, role: str, command: str, arguments: list[str]) -> Manifest:
    """A thinker's pod with another container, so that it reaches the same claim and source."""
    # Adapters are left out, or a change to their list would start the download again.
    model = revision.spec.model.model_copy(update={"adapters": None})
    plain = replace(revision, spec=revision.spec.model_copy(update={"model": model}))
    thinker = pods.template(plain, "thinker")["spec"]
    (main,) = thinker["containers"]
    shared = ("envFrom", "securityContext", "terminationMessagePolicy", "volumeMounts")
    container = {key: main[key] for key in shared if key in main} | {
        "name": role,
        "image": revision.image("preprocessor"),
        "command": ["omnipipe", command],
        "args": [pods.verbatim(argument) for argument in arguments],
        "env": [each for each in main["env"] if each["name"] != pods.TOKEN_VARIABLE],
        "ports": [{"name": "metrics", "containerPort": ports.METRICS}] * (role == DOWNLOAD),
        "resources": _resources(revision, role),
    }
    # A ReadWriteOnce claim can be mounted only on the node where a thinker has it.
    thinkers = {"matchLabels": names.selector(revision.owner.name, "thinker")}
    term = {"labelSelector": thinkers, "topologyKey": "kubernetes.io/hostname"}
    near = {_PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}
    secrets = (revision.spec.tier(t).pod.image_pull_secrets for t in ("thinker", "preprocessor"))
    pull = sorted({ref.name for refs in secrets for ref in refs})
    return {key: value for key, value in thinker.items() if key not in _OF_THINKERS_ONLY} | {
        "containers": [container],
        "affinity": {"nodeAffinity": _node_affinity(revision), "podAffinity": near},
        "imagePullSecrets": [{"name": name} for name in pull],
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 30,
    }


def _node_affinity(revision: Revision) -> Manifest:
    """A new claim may be bound to the node or zone of its first pod, which must then have GPUs."""
    thinker = revision.spec.thinker
    given: Manifest = (thinker.pod.affinity or {}).get("nodeAffinity") or {}
    gpu_nodes = [
        {"weight": 1, "preference": {"matchExpressions": [{"key": label, "operator": "Exists"}]}}
        for label in _GPU_NODE_LABELS
    ]
    preferred = [*(given.get(_PREFERRED) or ()), *gpu_nodes]
    return given | {_PREFERRED: preferred} if thinker.gpus else given


def _resources(revision: Revision, role: str) -> Manifest:
    """No more than a preprocessor's, which the namespace's LimitRange must allow anyway."""
    allowed = sizes.resources(revision, "preprocessor")
    most = {"requests": allowed["limits"] | allowed["requests"], "limits": allowed["limits"]}
    return {
        part: {kind: min(n, most[part][kind], key=parse_quantity) for kind, n in amounts.items()}
        for part, amounts in _RESOURCES[role].items()
    }
