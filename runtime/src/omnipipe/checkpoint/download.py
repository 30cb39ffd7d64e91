"""Brings the needed files of a remote checkpoint into the cache."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Protocol

from omnipipe.checkpoint import files
from omnipipe.checkpoint.cache import CachedModel, Listing
from omnipipe.checkpoint.progress import Progress
from omnipipe.protocol.errors import StartError, StartFailure

log = logging.getLogger(__name__)

FILES_AT_ONCE = 4
REPORT_SECONDS = 3.0
WIND_DOWN_SECONDS = 10.0


class Remote(Protocol):
    """A hub or a bucket. It raises StartError for its own failures and OSError for the disk's."""

    title: str
    cached: CachedModel
    ref: str
    """The name under which the cache remembers the last download, in case the remote goes down."""

    def look_up(self) -> Listing: ...

    def fetch(self, listing: Listing, name: str, advance: Callable[[int], None]) -> None: ...


def download(remote: Remote, *, weights: bool) -> Listing:
    try:
        listing = remote.look_up()
    except StartError as error:
        last = remote.cached.last_seen(remote.ref)
        if error.failure != StartFailure.MODEL_UNREACHABLE or not last:
            raise
        _check_cached(remote, last, error, weights=weights)
        log.warning("%s; using the cached snapshot %s", error, last.snapshot)
        return last

    if files.CONFIG not in listing.sizes:
        raise StartError(StartFailure.MODEL_NOT_FOUND, f"{remote.title} has no {files.CONFIG}")
    remote.cached.record(listing)
    _fetch(remote, listing, _small_files(listing, weights=weights), "configs and tokenizer")
    if weights:
        shards = files.shards(remote.cached.folder(listing))
        files.require(shards, listing.sizes, remote.title)
        _fetch(remote, listing, shards, "weights")
    remote.cached.point(remote.ref, listing)
    return listing


def _small_files(listing: Listing, *, weights: bool) -> list[str]:
    index = [files.INDEX] if weights and files.INDEX in listing.sizes else []
    return [*files.configs(listing.sizes), *index]


def _check_cached(remote: Remote, listing: Listing, cause: StartError, *, weights: bool) -> None:
    needed = [files.CONFIG, *_small_files(listing, weights=weights)]
    if weights:
        needed += files.shards(remote.cached.folder(listing))
    for name in needed:
        if name not in listing.sizes or not remote.cached.holds(listing, name):
            raise StartError(cause.failure, f"{cause}; the cached copy lacks {name}") from None


def _fetch(remote: Remote, listing: Listing, names: Sequence[str], what: str) -> None:
    missing = {n: listing.sizes[n] or 0 for n in names if not remote.cached.holds(listing, n)}
    if not missing:
        return
    remote.cached.sweep()
    progress = Progress(f"the {what} of {remote.title}", sum(missing.values()))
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
            _await_all(outcomes, len(missing), progress)
        finally:
            progress.abandoned = True
    except (StartError, OSError):
        # A transfer that fails later would close the connections that the next download shares.
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        raise
    progress.finish()


def _await_all(outcomes: SimpleQueue[BaseException | None], count: int, progress: Progress) -> None:
    next_report = time.monotonic() + REPORT_SECONDS
    while count:
        try:
            failure = outcomes.get(timeout=max(0, next_report - time.monotonic()))
        except Empty:
            progress.report()
            next_report = time.monotonic() + REPORT_SECONDS
            continue
        if failure:
            raise failure
        count -= 1
