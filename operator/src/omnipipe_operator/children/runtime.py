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
from omnipipe_operator.api.model import ModelSpec, claim_and_path
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.children import releases, sizes
from omnipipe_operator.children.revision import Revision

HOME = "/home/omnipipe"
_MODEL = "/omnipipe/model"
CACHE = "/omnipipe/cache"
ADAPTERS = "/omnipipe/adapters"
ADAPTERS_KEY = "adapters.json"
CLAIMS = "/omnipipe/claims"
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
    claim, path = claim_and_path(model.source)
    default = str(PurePosixPath(claim, path)) if claim else unpinned_source(model.source)
    return model.served_name or default.rpartition("://")[2].rstrip("/")


def unpinned_source(source: str) -> str:
    return source.partition("@")[0] if source.startswith("hf://") else source


def adapter_source(model: ModelSpec, source: str) -> str:
    """As a thinker reaches it. No claim is mounted twice, which some storage drivers cannot do."""
    claim, path = claim_and_path(source)
    if not claim:
        return source
    mount = {model.claim: _MODEL, model.cache_claim: CACHE}.get(claim, f"{CLAIMS}/{claim}")
    return str(PurePosixPath(mount, path))


def _adapters_file(revision: Revision) -> str | None:
    # A runtime that is too old for adapters is offered the flag too, so that the status says so.
    wanted = revision.spec.model.adapters is not None or revision.kept_claims is not None
    return f"{ADAPTERS}/{ADAPTERS_KEY}" if wanted else None


def _stall_timeout(spec: Spec) -> float:
    return spec.thinker.stall_timeout or ThinkerSettings.model_fields["stall_timeout"].default


def _thinker_settings(revision: Revision) -> ThinkerSettings:
    spec = revision.spec
    limits = {"max_adapter_rank", "max_batch_adapters"}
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
        adapters_file=_adapters_file(revision),
        **spec.thinker.model_dump(include=limits, exclude_none=True),
    )


def _preprocessor_settings(revision: Revision) -> PreprocessorSettings:
    spec = revision.spec
    return PreprocessorSettings(
        model=_model_settings(spec.model, cache=None),
        host=_EVERY_ADDRESS,
        metrics_port=ports.METRICS,
        drain_delay=DRAIN_DELAY["preprocessor"],
        drain_timeout=spec.rollout.drain_timeout,
        thinkers=(f"{revision.child('thinker')}:{ports.WORK}",),
        served_name=served_name(spec.model) if spec.model.claim else spec.model.served_name,
        api_keys=_API_KEYS if spec.auth.api_key_secret_ref else None,
        scratch=_SCRATCH,
        media=spec.media,
        calls=spec.calls,
        allowed_origins=spec.allowed_origins,
        playground=spec.playground or None,
        stall_timeout=_stall_timeout(spec),
        adapters_file=_adapters_file(revision),
    )


def volumes(revision: Revision, tier: Tier) -> dict[str, Manifest]:
    """Volume sources, by the path at which they are mounted."""
    spec = revision.spec
    found: dict[str, Manifest] = {HOME: {"emptyDir": {}}, "/tmp": {"emptyDir": {}}}
    if spec.model.claim:
        found[_MODEL] = _read_only(spec.model.claim)
    if (claims := revision.adapter_claims(tier)) is not None:
        found[ADAPTERS] = {"configMap": {"name": revision.child("adapters")}}
        found |= {f"{CLAIMS}/{claim}": _read_only(claim) for claim in sorted(claims)}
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
    claim, path = claim_and_path(model.source)
    return ModelSettings(
        source=str(PurePosixPath(_MODEL, path)) if claim else model.source,
        model_version=model.version or "",
        model_cache=cache,
        context_length=model.context_length,
    )


def _read_only(claim: str) -> Manifest:
    return {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
