"""One model's folder in the cache: a stored format that later releases must go on reading."""

import fcntl
import hashlib
import json
import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from omnipipe.checkpoint.source import BucketSource, HubSource

log = logging.getLogger(__name__)

FILLING = "filling"
"""The lock that downloads into a model's folder share. Each snapshot in use has one too."""


@dataclass(frozen=True)
class Listing:
    """One unchanging state of a remote checkpoint."""

    snapshot: str
    """A commit, or a digest of a bucket's objects."""
    sizes: Mapping[str, int | None]
    """Bytes by file name; None where the remote does not say."""
    hashes: Mapping[str, str] = field(default_factory=dict)
    """SHA-256 by file name, where the remote gives it."""


@dataclass(frozen=True)
class CachedModel:
    root: Path

    def folder(self, listing: Listing) -> Path:
        return self.root / "snapshots" / listing.snapshot

    def holds(self, listing: Listing, name: str) -> bool:
        path = self.folder(listing) / name
        return path.is_file() and listing.sizes[name] in (None, path.stat().st_size)

    def listing(self, snapshot: str) -> Listing | None:
        try:
            record = json.loads(self._record(snapshot).read_bytes())
            return Listing(snapshot, dict(record["sizes"]), dict(record.get("hashes", {})))
        except (OSError, ValueError, KeyError, TypeError):
            return None  # a lost record costs one look-up

    def last_seen(self, ref: str) -> Listing | None:
        """The snapshot that the last finished download of `ref` gave."""
        pointer = self.root / "refs" / ref
        snapshot = pointer.read_text(errors="replace").strip() if pointer.is_file() else ref
        folder = self.root / "snapshots" / snapshot
        if not (snapshot.isalnum() and folder.is_dir()):
            return None
        # Hugging Face's own tools leave no record of ours.
        return self.listing(snapshot) or Listing(snapshot, {p.name: None for p in folder.iterdir()})

    def record(self, listing: Listing) -> None:
        record = {"sizes": listing.sizes, **({"hashes": listing.hashes} if listing.hashes else {})}
        content = json.dumps(record, indent=1, sort_keys=True)
        self._write_text(self._record(listing.snapshot), content)

    def forget(self, snapshot: str) -> None:
        self._record(snapshot).unlink(missing_ok=True)

    def point(self, ref: str, listing: Listing) -> None:
        if ref != listing.snapshot:
            self._write_text(self.root / "refs" / ref, listing.snapshot)

    def lock(self, blob: str) -> FileLock:
        """The lock that Hugging Face's client takes too, while it downloads `blob`."""
        return FileLock(self._lock_path(blob))

    @contextmanager
    def sharing(self, lock: str) -> Iterator[None]:
        """Keep `omnipipe prune` away. A read-only cache cannot be locked, and serves anyway."""
        with ExitStack() as held:
            with suppress(OSError):
                fcntl.flock(held.enter_context(self._lock_path(lock).open("a+b")), fcntl.LOCK_SH)
            yield

    @contextmanager
    def excluding(self, lock: str) -> Iterator[None]:
        """Raises BlockingIOError if a process shares the lock."""
        with self._lock_path(lock).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

    @contextmanager
    def writing(self, path: Path, blob: str) -> Iterator[BinaryIO]:
        """A file that appears at `path` whole or not at all. The caller holds `blob`'s lock."""
        partial = self.root / "blobs" / f"{blob}.{secrets.token_hex(4)}.incomplete"
        for folder in (partial.parent, path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Frees the room taken by killed downloads: partial files whose lock nobody holds."""
        for partial in self.root.glob("blobs/*.incomplete"):
            with suppress(Timeout), self.lock(partial.name.partition(".")[0]).acquire(timeout=0):
                partial.unlink(missing_ok=True)

    def last_write(self) -> float:
        """When any process last added to a partial file; 0 if there is none."""
        latest = 0.0
        for partial in self.root.glob("blobs/*.incomplete"):
            with suppress(FileNotFoundError):
                latest = max(latest, partial.stat().st_mtime)
        return latest

    def _lock_path(self, name: str) -> Path:
        path = self.root.parent / ".locks" / self.root.name / f"{name}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _record(self, snapshot: str) -> Path:
        return self.root / "listings" / f"{snapshot}.json"

    def _write_text(self, path: Path, content: str) -> None:
        try:
            if path.is_file() and path.read_bytes() == content.encode():
                return
            with self.lock("notes"), self.writing(path, "notes") as file:
                file.write(content.encode())
        except OSError as error:  # a read-only cache that holds the model still serves
            log.warning("cannot write %s: %s", path, error.strerror)


def cached_model(cache: Path, source: HubSource | BucketSource) -> CachedModel:
    if isinstance(source, HubSource):
        return CachedModel(cache / f"models--{source.name.replace('/', '--')}")
    return CachedModel(cache / f"s3--{source.bucket}--{short_hash(source.prefix)}")


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
