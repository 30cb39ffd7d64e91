"""What the containers ask for, sized so that the bare resource runs Qwen3-Omni."""

import math

from kubernetes.utils import parse_quantity

from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.units import GiB, MiB
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.spec import GPU, Resources, Spec
from omnipipe_operator.children.revision import Revision

_CPUS = 4
_DISK = "ephemeral-storage"


def resources(revision: Revision, tier: Tier) -> Manifest:
    spec = revision.spec
    defaults = _thinker(revision) if tier == "thinker" else _preprocessor(spec)
    given = spec.tier(tier).resources
    # A limit alone is also the request, as anywhere in Kubernetes.
    requests = {kind: n for kind, n in defaults.requests.items() if kind not in given.limits}
    limits = {
        kind: max(limit, given.requests.get(kind, 0), key=parse_quantity)
        for kind, limit in defaults.limits.items()
    }
    claims = [
        each.model_dump(include={"name", "request"}, exclude_none=True) for each in given.claims
    ]
    merged = {
        "requests": requests | given.requests,
        "limits": limits | given.limits,
        "claims": claims,
    }
    return {part: amounts for part, amounts in merged.items() if amounts}


def scratch(spec: Spec) -> str:
    """The queue, and the bodies that workers are unpacking."""
    return f"{_scratch_mebibytes(spec)}Mi"


def shared(spec: Spec) -> str:
    """/dev/shm, through which tensor-parallel ranks talk."""
    return f"{4 + 4 * spec.thinker.gpus}Gi"


def _thinker(revision: Revision) -> Resources:
    thinker, model = revision.spec.thinker, revision.spec.model
    second = revision.since_second("thinker")
    gpus = thinker.all_gpus if second else thinker.gpus
    # On a GPU: the embedding cache, the server with the encoders' input, and a process a rank.
    gibibytes = 12 + 4 * gpus if gpus else 2
    # Each rank's scheduler, the encoders and the talker keep a core busy launching kernels.
    cores = thinker.gpus + 1 + thinker.speech
    requests: dict[str, int | str] = {
        "cpu": cores if gpus and second else "500m",
        "memory": f"{gibibytes}Gi",
    }
    if not model.cache_claim and not model.source.startswith("pvc://"):
        requests[_DISK] = "80Gi" if gpus else "4Gi"
    # A MIG slice or a shared GPU has a name of its own, which takes the usual one's place.
    named = any(kind.startswith("nvidia.com/") for kind in thinker.resources.limits)
    limits: dict[str, int | str] = {}
    if gpus and not named and not thinker.resources.claims:
        limits[GPU] = gpus
    if revision.limited and second:
        limits |= {"cpu": 2 * cores, "memory": f"{max(8, 2 * gibibytes)}Gi"}
    return Resources(requests=requests, limits=limits)


def _preprocessor(spec: Spec) -> Resources:
    # The runtime starts a worker for each CPU of the limit, and decodes in half of the memory.
    disk = f"{_scratch_mebibytes(spec) + GiB // MiB}Mi"
    return Resources(
        requests={"cpu": "250m", "memory": "1Gi", _DISK: disk},
        limits={"cpu": _CPUS, "memory": "6Gi"},
    )


def _scratch_mebibytes(spec: Spec) -> int:
    limits = spec.media.limits
    given = spec.preprocessor.resources
    cpus = given.limits.get("cpu") or max(_CPUS, given.requests.get("cpu", 0), key=parse_quantity)
    workers: int = math.ceil(parse_quantity(cpus))
    return math.ceil((limits.max_queue_bytes + (workers + 1) * limits.max_body_bytes) / MiB)
