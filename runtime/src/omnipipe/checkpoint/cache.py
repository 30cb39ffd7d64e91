"""One model's folder in the cache: a stored format that later releases must go on reading."""

import json
import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """One unchanging state of a remote checkpoint."""

    snapshot: str
    """A commit, or a digest of a bucket's objects."""
    sizes: Mapping[str, int | None]
    """Bytes by file name; None where the remote does not say."""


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
            return Listing(snapshot, dict(json.loads(self._record(snapshot).read_bytes())["sizes"]))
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
        content = json.dumps({"sizes": listing.sizes}, indent=1, sort_keys=True)
        self._write_text(self._record(listing.snapshot), content)

    def point(self, ref: str, listing: Listing) -> None:
        if ref != listing.snapshot:
            self._write_text(self.root / "refs" / ref, listing.snapshot)

    def lock(self, blob: str) -> FileLock:
        """The lock that Hugging Face's client takes too, while it downloads `blob`."""
        path = self.root.parent / ".locks" / self.root.name / f"{blob}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path)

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
