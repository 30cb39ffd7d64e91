"""From a model's settings to its files on this machine."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from omnipipe.checkpoint import causes, digest, files
from omnipipe.checkpoint.cache import FILLING
from omnipipe.checkpoint.download import Observer, Remote, Wanted, download
from omnipipe.checkpoint.folder import Checkpoint, fingerprint
from omnipipe.checkpoint.source import BucketSource, HubSource, parse
from omnipipe.protocol.errors import StartError, StartFailure, bad_settings
from omnipipe.protocol.settings import ModelSettings

_in_use = ExitStack()
"""A lock on each model's snapshot that this process has obtained, held until it exits."""


def obtain(settings: ModelSettings, *, weights: bool) -> Checkpoint:
    """The configs and tokenizer, and the weights if asked. Blocks while it downloads."""
    return _obtain(settings, Wanted(weights, settings.model_digest))


def with_weights(
    settings: ModelSettings, configs: Checkpoint, observe: Observer, *, verify: bool = False
) -> Checkpoint:
    """The weights that belong to `configs`, even if the source has moved on since."""
    wanted = Wanted(True, configs.digest or settings.model_digest, verify, observe)
    return _obtain(settings.model_copy(update={"model_commit": configs.commit}), wanted)


def check_unchanged(settings: ModelSettings, checkpoint: Checkpoint) -> None:
    """For after loading: a folder, unlike a snapshot, can be overwritten while it is read."""
    if isinstance(parse(settings), Path):
        _obtain(settings, Wanted(True, checkpoint.digest))


def _obtain(settings: ModelSettings, wanted: Wanted) -> Checkpoint:
    if wanted.digest and not digest.DIGEST.fullmatch(wanted.digest):
        raise bad_settings(f"--model-digest is {wanted.digest!r}; give 16 lower-case hex digits")
    commit = found = ""
    try:
        match source := parse(settings):
            case Path():
                folder, name, origin = source, settings.source, str(source)
            case HubSource():
                folder = downloaded(source, settings, replace(wanted, digest=""))
                # A branch is left out: one pod may be given it, and another its commit.
                name, origin, commit = source.name, f"hf://{source.name}", folder.name
            case BucketSource():
                folder = downloaded(source, settings, wanted)
                name, origin, found = source.name, str(source), folder.name
        files.check(folder, weights=wanted.weights)
        if wanted.weights and isinstance(source, Path):
            digest.require(wanted.digest, found := digest.of_folder(folder), name)
        identity = fingerprint(folder, origin, commit, settings.model_version)
    except OSError as error:
        denied = isinstance(error, PermissionError)
        failure = StartFailure.MODEL_ACCESS_DENIED if denied else StartFailure.MODEL_BROKEN
        raise StartError(failure, f"cannot read {error.filename}: {error.strerror}") from None
    return Checkpoint(folder, name, identity, commit, found)


def downloaded(source: HubSource | BucketSource, settings: ModelSettings, wanted: Wanted) -> Path:
    cache = _cache(settings)
    remote = _remote(source, cache, settings.model_version)
    try:
        with remote.cached.sharing(FILLING):
            listing = download(remote, wanted)
            if not wanted.adapter:  # whose files are read once, and then not needed
                _in_use.enter_context(remote.cached.sharing(listing.snapshot))
        return remote.cached.folder(listing)
    except OSError as error:
        if error.errno in causes.FULL:
            message = f"no room for {source} in {cache}; free some, or set a larger --model-cache"
            raise StartError(StartFailure.OUT_OF_DISK, message) from None
        message = f"cannot keep {source} in {cache}: {error.strerror}; check --model-cache"
        raise bad_settings(message) from None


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
