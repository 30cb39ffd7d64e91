"""Taking turns by API key, so that one key's backlog does not hold up the other keys."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextvars import ContextVar
from typing import TypeVar

ANONYMOUS = "anonymous"
key_name: ContextVar[str] = ContextVar("key_name", default=ANONYMOUS)
"""The name of the API key of the request that is being served."""


class Waiter:
    """One of the current request's waits."""

    def __init__(self, since: float | None = None) -> None:
        self.key_name = key_name.get()
        self.since = time.monotonic() if since is None else since
        self.granted = asyncio.Event()


W = TypeVar("W", bound=Waiter)


class RoundRobin:
    """Keys take turns, from the one served longest ago. A key's own waiters go oldest first."""

    def __init__(self) -> None:
        self._last_turn: dict[str, int] = {}
        self._turns = itertools.count(1)

    def in_order(self, waiters: Iterable[W]) -> list[W]:
        ahead: Counter[str] = Counter()
        ranks = {}
        for waiter in sorted(waiters, key=lambda waiter: waiter.since):
            ranks[waiter] = ahead[waiter.key_name], self._last_turn.get(waiter.key_name, 0)
            ahead[waiter.key_name] += 1
        return sorted(ranks, key=ranks.__getitem__)

    def grant(self, waiter: Waiter) -> None:
        self._last_turn[waiter.key_name] = next(self._turns)
        waiter.granted.set()


class FairLock:
    """A lock that API keys get in turn."""

    def __init__(self) -> None:
        self._keys = RoundRobin()
        self._waiters: list[Waiter] = []
        """The holder is one of them."""

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        self._waiters.append(waiter := Waiter())
        try:
            if len(self._waiters) == 1:
                self._keys.grant(waiter)
            await waiter.granted.wait()
            yield
        finally:
            self._waiters.remove(waiter)
            if waiter.granted.is_set() and self._waiters:
                self._keys.grant(self._keys.in_order(self._waiters)[0])
