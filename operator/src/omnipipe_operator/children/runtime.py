"""How a resource becomes each tier's settings, and the volumes behind the paths in them."""

from pathlib import PurePosixPath

from omnipipe.protocol import ports
from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.settings import ModelSettings, PreprocessorSettings, ThinkerSettings
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.spec import ModelSpec, Spec
from omnipipe_operator.children import sizes
from omnipipe_operator.children.revision import Revision

HOME = "/home/omnipipe"
_MODEL = "/omnipipe/model"
_CACHE = "/omnipipe/cache"
_SCRATCH = "/omnipipe/scratch"
_API_KEYS = "/omnipipe/api-keys"
_EVERY_ADDRESS = "0.0.0.0"

# Seconds for endpoints to update. A preprocessor also outwaits its clients' idle connections.
DRAIN_DELAY: dict[Tier, int] = {"preprocessor": 10, "thinker": 5}


def thinker_settings(revision: Revision) -> ThinkerSettings:
    spec = revision.spec
    return ThinkerSettings(
        model=_model_settings(spec.model, cache=_CACHE if spec.model.cache_claim else None),
        host=_EVERY_ADDRESS,
        metrics_port=ports.METRICS,
        drain_delay=DRAIN_DELAY["thinker"],
        drain_timeout=spec.rollout.drain_timeout,
        engine=spec.thinker.engine,
        engine_args=spec.thinker.engine_args,
        gpus=spec.thinker.gpus,
        speech=spec.thinker.speech,
    )


def preprocessor_settings(revision: Revision) -> PreprocessorSettings:
    spec = revision.spec
    claim, path = _claim_and_path(spec.model)
    return PreprocessorSettings(
        model=_model_settings(spec.model, cache=None),
        host=_EVERY_ADDRESS,
        metrics_port=ports.METRICS,
        drain_delay=DRAIN_DELAY["preprocessor"],
        drain_timeout=spec.rollout.drain_timeout,
        thinkers=(f"{revision.child('thinker')}:{ports.WORK}",),
        served_name=spec.model.served_name or (str(PurePosixPath(claim, path)) if claim else None),
        api_keys=_API_KEYS if spec.auth.api_key_secret_ref else None,
        scratch=_SCRATCH,
        media=spec.media,
    )


def volumes(spec: Spec, tier: Tier) -> dict[str, Manifest]:
    """Volume sources, by the path at which they are mounted."""
    found: dict[str, Manifest] = {HOME: {"emptyDir": {}}, "/tmp": {"emptyDir": {}}}
    if claim := _claim_and_path(spec.model)[0]:
        found[_MODEL] = {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
    if tier == "thinker":
        found["/dev/shm"] = {"emptyDir": {"medium": "Memory", "sizeLimit": sizes.shared(spec)}}
        if spec.model.cache_claim:
            found[_CACHE] = {"persistentVolumeClaim": {"claimName": spec.model.cache_claim}}
    else:
        found[_SCRATCH] = {"emptyDir": {"sizeLimit": sizes.scratch(spec)}}
        if keys := spec.auth.api_key_secret_ref:
            only = {"items": [{"key": keys.key, "path": "keys"}]} if keys.key else {}
            found[_API_KEYS] = {"secret": {"secretName": keys.name, **only}}
    return found


def _model_settings(model: ModelSpec, cache: str | None) -> ModelSettings:
    claim, path = _claim_and_path(model)
    return ModelSettings(
        source=str(PurePosixPath(_MODEL, path)) if claim else model.source,
        model_version=model.version or "",
        model_cache=cache,
        context_length=model.context_length,
    )


def _claim_and_path(model: ModelSpec) -> tuple[str, str]:
    if not model.source.startswith("pvc://"):
        return "", ""
    claim, _, path = model.source.removeprefix("pvc://").partition("/")
    return claim, path.strip("/")
