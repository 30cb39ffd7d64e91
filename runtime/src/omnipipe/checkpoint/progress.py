"""A download's progress, as log lines: they read as well in a pod as on a terminal."""

import logging
import threading
import time
from collections.abc import Callable

from omnipipe.protocol.units import format_bytes

log = logging.getLogger(__name__)


class AbandonedError(Exception):
    """Ends a transfer that nobody waits for any longer."""


class Progress:
    def __init__(self, title: str, total: int, observe: Callable[[int], None]) -> None:
        """`total` is 0 where the server gives no sizes. `observe` is told the bytes done."""
        self._observe = observe
        self._title = title
        self._total = total
        self._done: dict[str, int] = {}
        self._lock = threading.Lock()
        self._started = self._reported_at = time.monotonic()
        self._reported = 0
        self.abandoned = False
        self.advances = 0
        """Rises with every sign of life from a transfer."""
        log.info("downloading %s%s", title, f" ({format_bytes(total)})" if total else "")

    def advance(self, name: str, count: int) -> None:
        if self.abandoned:
            raise AbandonedError
        with self._lock:
            self.advances += 1
            self._done[name] = self._done.get(name, 0) + count

    def complete(self, name: str, size: int) -> None:
        """Counts a file in full, though another process may have fetched it."""
        with self._lock:
            self._done[name] = size or self._done.get(name, 0)

    def report(self) -> None:
        with self._lock:
            done = sum(self._done.values())
        self._observe(done)
        now = time.monotonic()
        rate = int((done - self._reported) / (now - self._reported_at))
        self._reported, self._reported_at = done, now
        pace = (
            f"{format_bytes(rate)}/s" if rate > 0 else "waiting for the server or another process"
        )
        amount = format_bytes(done) + (f" of {format_bytes(self._total)}" if self._total else "")
        log.info("downloading %s: %s, %s", self._title, amount, pace)

    def finish(self) -> None:
        log.info("downloaded %s in %.1f s", self._title, time.monotonic() - self._started)
