"""The names and labels of a pipeline's children."""

import hashlib
import json

from omnipipe_operator.api.pipeline import API_VERSION, GROUP, KIND, Identity, Manifest

PIPELINE = f"{GROUP}/pipeline"
TIER = f"{GROUP}/tier"
REVISION = f"{GROUP}/revision"
TEMPLATE = f"{GROUP}/template"
INPUTS = f"{GROUP}/inputs"
"""On a Deployment: a digest of all that a user chose of its pod template."""
RELEASE = f"{GROUP}/runtime-release"
LIMITED = f"{GROUP}/default-limits"
"""On a Deployment whose namespace refuses pods that have no limits."""
GPU_GATE = f"{GROUP}/gpu-reserved"
MANAGED_BY = "app.kubernetes.io/managed-by"
OPERATOR = "omnipipe-operator"

_LONGEST = 63


def digest(value: object, length: int = 8) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def child(pipeline: str, *words: str) -> str:
    """`pipeline-word-word`; a name too long for that is cut, and a hash keeps it distinct."""
    suffix = "".join(f"-{word}" for word in words if word)
    if len(pipeline + suffix) > _LONGEST:
        suffix = f"-{digest(pipeline, 6)}{suffix}"
    return pipeline[: _LONGEST - len(suffix)] + suffix


def selector(pipeline: str, tier: str = "", revision: str = "") -> dict[str, str]:
    wanted = {PIPELINE: pipeline, TIER: tier, REVISION: revision}
    return {label: value for label, value in wanted.items() if value}


def labels(pipeline: str, tier: str = "", revision: str = "") -> dict[str, str]:
    # No app.kubernetes.io/instance: Argo CD can be set to prune whatever carries it.
    common = {"app.kubernetes.io/name": "omnipipe", MANAGED_BY: OPERATOR}
    component = {"app.kubernetes.io/component": tier} if tier else {}
    return common | component | selector(pipeline, tier, revision)


def metadata(owner: Identity, name: str, tier: str = "", revision: str = "") -> Manifest:
    meta: Manifest = {"name": name}
    if owner.namespace:
        meta["namespace"] = owner.namespace
    meta["labels"] = labels(owner.name, tier, revision)
    if owner.uid:
        reference = {"apiVersion": API_VERSION, "kind": KIND, "name": owner.name, "uid": owner.uid}
        meta["ownerReferences"] = [reference | {"controller": True, "blockOwnerDeletion": True}]
    return meta
