"""An OmniPipeline, read from its manifest."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.api.status import PipelineStatus

GROUP = "omnipipe.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "OmniPipeline"
PLURAL = "omnipipelines"

NAME_PATTERN = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
NAME_RULE = (
    "metadata.name is also the Service's name, so it must start with a letter and have at most "
    "63 lower-case letters, digits and hyphens"
)
TIERS: tuple[Tier, ...] = ("thinker", "preprocessor")

Manifest = dict[str, Any]
"""A Kubernetes object, or part of one, as the API server takes and gives it."""


class InvalidPipelineError(ValueError):
    pass


@dataclass(frozen=True)
class Identity:
    name: str
    namespace: str = ""
    uid: str = ""
    generation: int = 0

    @classmethod
    def of(cls, manifest: Manifest) -> "Identity":
        meta = manifest["metadata"]
        given = {key: meta[key] for key in ("namespace", "uid", "generation") if meta.get(key)}
        return cls(meta["name"], **given)


@dataclass(frozen=True)
class OmniPipeline:
    id: Identity
    spec: Spec
    status: PipelineStatus = field(default_factory=PipelineStatus)

    @classmethod
    def of(cls, manifest: Manifest) -> "OmniPipeline":
        meta = manifest.get("metadata")
        name = meta.get("name") if isinstance(meta, dict) else None
        if not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name)):
            raise InvalidPipelineError(NAME_RULE)
        try:
            # Strictly, since the API server takes no "2" for a number either.
            text = json.dumps(manifest.get("spec", {}))
            spec = Spec.model_validate_json(text, strict=True, by_name=False)
        except ValidationError as error:
            raise InvalidPipelineError(_explain(error)) from None
        return cls(Identity.of(manifest), spec, status_of(manifest))


def status_of(manifest: Manifest) -> PipelineStatus:
    return PipelineStatus.model_validate(manifest.get("status") or {})


def _explain(error: ValidationError) -> str:
    faults: dict[str, str] = {}
    for fault in error.errors():
        # A union adds the names of its members to the path.
        steps = [step for step in fault["loc"] if not str(step).startswith("constrained-")]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        unknown = fault["type"] == "extra_forbidden"
        faults[path] = "unknown field" if unknown else fault["msg"].removeprefix("Value error, ")
    return "; ".join(f"spec{path}: {message}" for path, message in faults.items())
