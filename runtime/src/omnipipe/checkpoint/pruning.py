"""Removes from a cache the snapshots that nothing uses any longer.

A snapshot stays if any of these holds:
- a source on some owner's list names it, or names its model without naming a snapshot;
- a running process has obtained it, or is downloading any snapshot of its model;
- omnipipe has never used it, as when `hf download` put it there.
"""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from huggingface_hub import scan_cache_dir

from omnipipe.checkpoint import files
from omnipipe.checkpoint.cache import FILLING, CachedModel, cached_model
from omnipipe.checkpoint.digest import DIGEST
from omnipipe.checkpoint.source import COMMIT, BucketSource, HubSource, parse
from omnipipe.protocol.errors import bad_settings
from omnipipe.protocol.settings import ModelSettings

log = logging.getLogger(__name__)

_EVERY_SNAPSHOT = "*"


@dataclass
class Pruned:
    removed: list[str] = field(default_factory=list)
    in_use: list[str] = field(default_factory=list)
    """Snapshots on no list, which stay because a process has them open."""
    bytes: int = 0


def prune(cache: Path, owner: str, keep: Sequence[str]) -> Pruned:
    """`keep` replaces `owner`'s last list. Other owners' lists stay in the cache, and count."""
    kept = _update_lists(cache, owner, [_named_by(cache, text) for text in keep])
    pruned = Pruned()
    for record in sorted(cache.glob("*--*/listings/*.json")):
        model, snapshot = CachedModel(record.parents[1]), record.stem
        name = f"{model.root.name}/{snapshot}"
        if {name, f"{model.root.name}/{_EVERY_SNAPSHOT}"} & kept or not record.exists():
            continue
        try:
            with model.excluding(FILLING), model.excluding(snapshot):
                pruned.bytes += _remove(model, snapshot)
        except BlockingIOError:
            pruned.in_use.append(name)
        else:
            pruned.removed.append(name)
            log.info("removed %s", name)
    return pruned


def _named_by(cache: Path, text: str) -> str:
    """The snapshot that a source names, as `MODEL_FOLDER/SNAPSHOT`."""
    rest, _, snapshot = text.rpartition("@")
    if not (DIGEST if text.startswith("s3://") else COMMIT).fullmatch(snapshot):
        rest, snapshot = text, _EVERY_SNAPSHOT
    source = parse(ModelSettings(source=rest)) if "://" in rest else None
    if not isinstance(source, HubSource | BucketSource):
        message = f"--keep is {text!r}; write hf://org/name[@COMMIT] or s3://bucket/prefix[@DIGEST]"
        raise bad_settings(message)
    return f"{cached_model(cache, source).root.name}/{snapshot}"


def _update_lists(cache: Path, owner: str, keep: list[str]) -> set[str]:
    """Store this owner's list, and return what all owners keep."""
    folder = cache / ".locks" / "kept"  # Hugging Face's tools warn of any other new folder
    folder.mkdir(parents=True, exist_ok=True)
    own = folder / f"{quote(owner, safe='')}.json"
    draft = own.with_suffix(".incomplete")
    draft.write_text(json.dumps({"snapshots": keep}))
    draft.replace(own)
    return {name for path in folder.glob("*.json") for name in files.read_json(path)["snapshots"]}


def _remove(model: CachedModel, snapshot: str) -> int:
    """Returns the bytes freed. The record goes last, so that a killed run can be repeated."""
    for ref in (model.root / "refs").rglob("*"):
        if ref.is_file() and ref.read_text(errors="replace").strip() == snapshot:
            ref.unlink()
    model.sweep()
    folder, freed = model.root / "snapshots" / snapshot, 0
    if model.root.name.startswith("models--"):
        freed = _remove_blobs(model, snapshot)
    if folder.exists():
        freed += sum(path.lstat().st_size for path in folder.iterdir())
        shutil.rmtree(folder)
    model.forget(snapshot)
    return freed


def _remove_blobs(model: CachedModel, commit: str) -> int:
    """Hugging Face's client knows which blobs other snapshots, and other models, share."""
    cache = scan_cache_dir(model.root.parent)
    # A fork of the model can have the same commit.
    own = frozenset(repo for repo in cache.repos if repo.repo_path == model.root)
    deletion = replace(cache, repos=own).delete_revisions(commit)
    deletion.execute()
    return deletion.expected_freed_size
