"""One pass at a time for each key: requests merge, and failures retry with back-off."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from omnipipe_operator.cluster.api import TRANSIENT

K = TypeVar("K", bound=Hashable)

_FIRST_RETRY = 0.25
_LONGEST_RETRY = 30.0

log = logging.getLogger(__name__)


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._due: dict[K, None] = {}
        self._running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._retries: dict[K, float] = {}
        self._woken = asyncio.Event()

    def __len__(self) -> int:
        return len(self._running | self._due.keys())

    def add(self, key: K) -> None:
        # A failing key waits out its back-off, or its own writes could drive it in a loop.
        if key not in self._retries or key in self._running:
            self._due[key] = None
            self._woken.set()

    async def run(self, work: Callable[[K], Awaitable[float | None]]) -> None:
        """`work` returns the seconds after which it wants another pass, if it does."""
        async with asyncio.TaskGroup() as passes:
            while True:
                await self._woken.wait()
                self._woken.clear()
                for key in [key for key in self._due if key not in self._running]:
                    del self._due[key]
                    self._running.add(key)
                    passes.create_task(self._pass(key, work))

    async def _pass(self, key: K, work: Callable[[K], Awaitable[float | None]]) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        try:
            delay = await work(key)
            self._retries.pop(key, None)
        except Exception as error:
            doubled = 2 * self._retries.get(key, _FIRST_RETRY / 2)
            delay = self._retries[key] = min(doubled, _LONGEST_RETRY)
            self._due.pop(key, None)
            unexpected = not isinstance(error, TRANSIENT)
            log.warning("%s: %r; retrying in %g s", key, error, delay, exc_info=unexpected)
        self._running.remove(key)
        if delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self._ring, key)
        self._woken.set()

    def _ring(self, key: K) -> None:
        self._due[key] = None
        self._woken.set()
