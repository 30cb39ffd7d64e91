"""From a model's settings to its files on this machine."""

from pathlib import Path

from omnipipe.checkpoint import causes, files
from omnipipe.checkpoint.download import Remote, download
from omnipipe.checkpoint.folder import Checkpoint, fingerprint
from omnipipe.checkpoint.source import BucketSource, HubSource, parse
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ModelSettings


def obtain(settings: ModelSettings, *, weights: bool) -> Checkpoint:
    """The configs and tokenizer, and the weights if asked. Blocks while it downloads."""
    try:
        source = parse(settings)
        if isinstance(source, Path):
            folder, name, origin, commit = source, settings.source, str(source), ""
        else:
            folder, name = _downloaded(source, settings, weights=weights), source.name
            # A branch is left out: one pod may be given it, and another the commit that it names.
            on_hub = isinstance(source, HubSource)
            origin, commit = (f"hf://{name}", folder.name) if on_hub else (str(source), "")
        files.check(folder, weights=weights)
        identity = fingerprint(folder, origin, commit, settings.model_version)
    except OSError as error:
        denied = isinstance(error, PermissionError)
        failure = StartFailure.MODEL_ACCESS_DENIED if denied else StartFailure.MODEL_BROKEN
        raise StartError(failure, f"cannot read {error.filename}: {error.strerror}") from None
    return Checkpoint(folder, name, identity, commit)


def _downloaded(
    source: HubSource | BucketSource, settings: ModelSettings, *, weights: bool
) -> Path:
    cache = _cache(settings)
    remote = _remote(source, cache, settings.model_version)
    try:
        return remote.cached.folder(download(remote, weights=weights))
    except OSError as error:
        if error.errno in causes.FULL:
            message = f"no room for {source} in {cache}; free some, or set a larger --model-cache"
            raise StartError(StartFailure.OUT_OF_DISK, message) from None
        message = f"cannot keep {source} in {cache}: {error.strerror}; check --model-cache"
        raise StartError(StartFailure.BAD_SETTINGS, message) from None


# The clients are slow to import, so each waits until a source needs it.
def _cache(settings: ModelSettings) -> Path:
    if settings.model_cache:
        return Path(settings.model_cache).expanduser().resolve()
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE).resolve()


def _remote(source: HubSource | BucketSource, cache: Path, version: str) -> Remote:
    if isinstance(source, HubSource):
        from omnipipe.checkpoint.hub import Hub

        return Hub(source, cache)
    from omnipipe.checkpoint.bucket import Bucket

    return Bucket(source, cache, version)
