"""An orderly end: on SIGTERM serve on for a moment, refuse new work, let running work finish."""

import asyncio
import contextlib
import logging
import math
import signal
import time
from collections.abc import Iterator

from omnipipe.pod.tasks import first
from omnipipe.protocol.settings import ServerSettings

log = logging.getLogger(__name__)


class Drain:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._running = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self.begun = False
        """SIGTERM has come: report unready."""
        self.refusal = asyncio.Event()
        """Set when the delay is over: take no new work."""
        self.deadline = math.inf
        """When running work is cut off, by `time.monotonic`."""

    @property
    def refusing(self) -> bool:
        return self.refusal.is_set()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self._running += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

    async def finished(self) -> None:
        """Returns when the process should exit: at once on SIGINT, after draining on SIGTERM."""
        loop = asyncio.get_running_loop()
        terminated, interrupted = asyncio.Event(), asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, terminated.set)
        loop.add_signal_handler(signal.SIGINT, interrupted.set)
        await first(self._drain(terminated), interrupted.wait())

    async def _drain(self, terminated: asyncio.Event) -> None:
        await terminated.wait()
        self.begun = True
        await asyncio.sleep(self._settings.drain_delay)
        self.refusal.set()
        self.deadline = time.monotonic() + self._settings.drain_timeout
        log.info("draining %d requests", self._running)
        try:
            await asyncio.wait_for(self._idle.wait(), self._settings.drain_timeout)
        except TimeoutError:
            log.warning("%d requests outlasted --drain-timeout", self._running)
