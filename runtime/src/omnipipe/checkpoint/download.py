"""Brings the needed files of a remote checkpoint into the cache."""

import hashlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Protocol

from omnipipe.checkpoint import digest, files
from omnipipe.checkpoint.cache import CachedModel, Listing
from omnipipe.checkpoint.progress import Progress
from omnipipe.protocol.errors import StartError, StartFailure, broken_model

log = logging.getLogger(__name__)

FILES_AT_ONCE = 4
REPORT_SECONDS = 3.0
WIND_DOWN_SECONDS = 10.0
STALL_SECONDS = 600.0
"""A download fails when no byte has arrived for this long, and never for being slow."""

Observer = Callable[[int, int], None]
"""Is told every few seconds how many bytes of weights the cache has, and how many there are."""


class Remote(Protocol):
    """A hub or a bucket. It raises StartError for its own failures and OSError for the disk's."""

    title: str
    cached: CachedModel
    ref: str
    """The name under which the cache remembers the last download, in case the remote goes down."""

    def look_up(self) -> Listing: ...

    def fetch(self, listing: Listing, name: str, advance: Callable[[int], None]) -> None: ...


@dataclass(frozen=True)
class Wanted:
    """What to download, and how."""

    weights: bool
    digest: str = ""
    """The only snapshot that will do, if any."""
    verify: bool = False
    """Whether to read every shard, and compare it with the hash that the remote gives."""
    observe: Observer = lambda done, total: None
    adapter: bool = False
    """Whether the source holds an adapter, whose two files are then all that is wanted."""


def download(remote: Remote, wanted: Wanted) -> Listing:
    pinned = remote.cached.listing(wanted.digest) if wanted.digest else None
    if pinned and not _first_missing(remote, pinned, wanted):
        return pinned
    try:
        listing = remote.look_up()
    except StartError as error:
        return _last_download(remote, wanted, error)
    if wanted.adapter:
        files.require_adapter(listing.sizes, remote.title)
    elif files.CONFIG not in listing.sizes:
        raise StartError(StartFailure.MODEL_NOT_FOUND, f"{remote.title} has no {files.CONFIG}")
    digest.require(wanted.digest, listing.snapshot, remote.title)
    remote.cached.record(listing)
    what = "files" if wanted.adapter else "configs and tokenizer"
    _fetch(remote, listing, _small_files(listing, wanted), what)
    if wanted.weights:
        shards = files.shards(remote.cached.folder(listing))
        files.require(shards, listing.sizes, remote.title)
        _fetch(remote, listing, shards, "weights", wanted.observe)
        if wanted.verify:
            _verify(remote, listing, shards, wanted.observe)
    remote.cached.point(remote.ref, listing)
    return listing


def _small_files(listing: Listing, wanted: Wanted) -> list[str]:
    if wanted.adapter:
        return [files.ADAPTER_CONFIG, files.ADAPTER_WEIGHTS]
    index = [files.INDEX] if wanted.weights and files.INDEX in listing.sizes else []
    return [*files.configs(listing.sizes), *index]


def _first_missing(remote: Remote, listing: Listing, wanted: Wanted) -> str | None:
    needed = [*([] if wanted.adapter else [files.CONFIG]), *_small_files(listing, wanted)]
    if wanted.weights:
        needed += files.shards(remote.cached.folder(listing))
    holds = partial(remote.cached.holds, listing)
    return next((name for name in needed if name not in listing.sizes or not holds(name)), None)


def _last_download(remote: Remote, wanted: Wanted, error: StartError) -> Listing:
    """What the cache has, if the remote is down. Otherwise raises the remote's `error`."""
    last = remote.cached.last_seen(wanted.digest or remote.ref)
    if error.failure != StartFailure.MODEL_UNREACHABLE or not last:
        raise error
    if name := _first_missing(remote, last, wanted):
        raise StartError(error.failure, f"{error}; the cached copy lacks {name}") from None
    log.warning("%s; using the cached snapshot %s", error, last.snapshot)
    return last


def _verify(remote: Remote, listing: Listing, shards: list[str], observe: Observer) -> None:
    """A damaged shard is downloaded once more."""
    if damaged := _remove_damaged(remote, listing, shards):
        log.warning("%s of %s does not match its hash", damaged[0], remote.title)
        _fetch(remote, listing, shards, "weights", observe)
    if damaged := _remove_damaged(remote, listing, damaged):
        message = f"{damaged[0]} of {remote.title} does not match its hash after two downloads"
        raise broken_model(f"{message}; check the mirror or proxy")


def _remove_damaged(remote: Remote, listing: Listing, names: list[str]) -> list[str]:
    def removed(name: str) -> bool:
        path = remote.cached.folder(listing) / name
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == listing.hashes[name]:
                return False
        path.resolve().unlink()  # the blob, which the next download would otherwise link again
        path.unlink(missing_ok=True)
        return True

    hashed = [name for name in names if name in listing.hashes]
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        return list(itertools.compress(hashed, pool.map(removed, hashed)))


def _fetch(
    remote: Remote,
    listing: Listing,
    names: Sequence[str],
    what: str,
    observe: Observer = Wanted.observe,
) -> None:
    missing = {n: listing.sizes[n] or 0 for n in names if not remote.cached.holds(listing, n)}
    total, needed = sum(listing.sizes[name] or 0 for name in names), sum(missing.values())
    observe(total - needed, total)
    if not missing:
        return
    remote.cached.sweep()
    progress = Progress(
        f"the {what} of {remote.title}", needed, lambda done: observe(total - needed + done, total)
    )
    slots = threading.Semaphore(FILES_AT_ONCE)
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def fetch_one(name: str) -> None:
        try:
            with slots:
                progress.advance(name, 0)
                remote.fetch(listing, name, partial(progress.advance, name))
            progress.complete(name, missing[name])
            outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)

    # Daemons, so that Ctrl-C need not wait for a stalled transfer.
    threads = [threading.Thread(target=fetch_one, args=(name,), daemon=True) for name in missing]
    try:
        try:
            for thread in threads:
                thread.start()
            _await_all(remote, outcomes, len(missing), progress)
        finally:
            progress.abandoned = True
    except (StartError, OSError):
        # A transfer that fails later would close the connections that the next download shares.
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        raise
    progress.finish()
    observe(total, total)


def _await_all(
    remote: Remote, outcomes: SimpleQueue[BaseException | None], count: int, progress: Progress
) -> None:
    next_report = time.monotonic() + REPORT_SECONDS
    state, changed_at = None, time.monotonic()
    while count:
        try:
            if failure := outcomes.get(timeout=max(0, next_report - time.monotonic())):
                raise failure
            count -= 1
        except Empty:
            progress.report()
            next_report = time.monotonic() + REPORT_SECONDS
        # Another process may be downloading the file that this one waits for.
        if state != (state := (count, progress.advances, remote.cached.last_write())):
            changed_at = time.monotonic()
        elif time.monotonic() - changed_at > STALL_SECONDS:
            message = f"cannot get {remote.title}: no byte has arrived for {STALL_SECONDS:g} s"
            raise StartError(StartFailure.MODEL_UNREACHABLE, message)
