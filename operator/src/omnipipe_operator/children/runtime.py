"""How a resource becomes each tier's settings, and the volumes behind the paths in them."""

from pathlib import PurePosixPath

from omnipipe.protocol import ports
from omnipipe.protocol.flags import to_flags
from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.settings import (
    DownloadSettings,
    ModelSettings,
    PreprocessorSettings,
    ThinkerSettings,
)
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.spec import ModelSpec, Spec
from omnipipe_operator.children import releases, sizes
from omnipipe_operator.children.revision import Revision

HOME = "/home/omnipipe"
_MODEL = "/omnipipe/model"
CACHE = "/omnipipe/cache"
_SCRATCH = "/omnipipe/scratch"
_API_KEYS = "/omnipipe/api-keys"
_API_KEYS_AT_START = "/omnipipe/api-keys-at-start"
_EVERY_ADDRESS = "0.0.0.0"

# Seconds for endpoints to update. A preprocessor also outwaits its clients' idle connections.
DRAIN_DELAY: dict[Tier, int] = {"preprocessor": 10, "thinker": 5}


def arguments(revision: Revision, tier: Tier) -> tuple[list[str], list[str]]:
    """Those that the tier's runtime takes, and those that it is too old for."""
    wanted = to_flags(
        (_thinker_settings if tier == "thinker" else _preprocessor_settings)(revision)
    )
    release = revision.release(tier)
    lacking = [each for each in wanted if releases.lacks(release, each)]
    return [each for each in wanted if each not in lacking], lacking


def download_settings(revision: Revision) -> DownloadSettings:
    model = _model_settings(revision.spec.model, cache=CACHE)
    return DownloadSettings(
        model=model.model_copy(update={"context_length": None}),
        host=_EVERY_ADDRESS,
        metrics_port=ports.METRICS,
    )


def served_name(model: ModelSpec) -> str:
    claim, path = _claim_and_path(model)
    default = str(PurePosixPath(claim, path)) if claim else unpinned_source(model.source)
    return model.served_name or default.rpartition("://")[2].rstrip("/")


def unpinned_source(source: str) -> str:
    return source.partition("@")[0] if source.startswith("hf://") else source


def _stall_timeout(spec: Spec) -> float:
    return spec.thinker.stall_timeout or ThinkerSettings.model_fields["stall_timeout"].default


def _thinker_settings(revision: Revision) -> ThinkerSettings:
    spec = revision.spec
    return ThinkerSettings(
        model=_model_settings(spec.model, cache=CACHE if spec.model.cache_claim else None),
        host=_EVERY_ADDRESS,
        metrics_port=ports.METRICS,
        drain_delay=DRAIN_DELAY["thinker"],
        drain_timeout=spec.rollout.drain_timeout,
        engine=spec.thinker.engine,
        engine_args=spec.thinker.engine_args,
        gpus=spec.thinker.gpus,
        speech=spec.thinker.speech,
        speech_gpus=spec.thinker.speech_gpus or 0,
        stall_timeout=_stall_timeout(spec),
    )


def _preprocessor_settings(revision: Revision) -> PreprocessorSettings:
    spec = revision.spec
    claim, _ = _claim_and_path(spec.model)
    return PreprocessorSettings(
        model=_model_settings(spec.model, cache=None),
        host=_EVERY_ADDRESS,
        metrics_port=ports.METRICS,
        drain_delay=DRAIN_DELAY["preprocessor"],
        drain_timeout=spec.rollout.drain_timeout,
        thinkers=(f"{revision.child('thinker')}:{ports.WORK}",),
        served_name=served_name(spec.model) if claim else spec.model.served_name,
        api_keys=_API_KEYS if spec.auth.api_key_secret_ref else None,
        scratch=_SCRATCH,
        media=spec.media,
        calls=spec.calls,
        allowed_origins=spec.allowed_origins,
        stall_timeout=_stall_timeout(spec),
    )


def volumes(revision: Revision, tier: Tier) -> dict[str, Manifest]:
    """Volume sources, by the path at which they are mounted."""
    spec = revision.spec
    found: dict[str, Manifest] = {HOME: {"emptyDir": {}}, "/tmp": {"emptyDir": {}}}
    if claim := _claim_and_path(spec.model)[0]:
        found[_MODEL] = {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
    if tier == "thinker":
        found["/dev/shm"] = {"emptyDir": {"medium": "Memory", "sizeLimit": sizes.shared(spec)}}
        if spec.model.cache_claim:
            found[CACHE] = {"persistentVolumeClaim": {"claimName": spec.model.cache_claim}}
    else:
        found[_SCRATCH] = {"emptyDir": {"sizeLimit": sizes.scratch(spec)}}
        if keys := spec.auth.api_key_secret_ref:
            only = {"items": [{"key": keys.key, "path": "keys"}]} if keys.key else {}
            secret: Manifest = {"secretName": keys.name, **only}
            found[_API_KEYS] = {"secret": secret}
            if revision.since_second(tier):
                # When the Secret is deleted, the kubelet empties only an optional volume. The
                # required one keeps a pod from starting with no keys.
                found[_API_KEYS_AT_START] = {"secret": secret}
                found[_API_KEYS] = {"secret": secret | {"optional": True}}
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
