"""Keeping room for a large request that smaller ones have overtaken for too long.

A thinker has no queue: a request that does not fit is told "busy" and is offered again. Without
this, small requests would take each bit of room as it comes free, and a large one would never fit.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from omnipipe.thinker.server.workload import Needs

OVERTAKE_SECONDS = 2.0
"""How long a request may be overtaken before room is kept for it."""

_KEPT_SECONDS = 1.0
"""Room is kept only while the request is offered again at least this often."""


@dataclass(frozen=True)
class _Waiter:
    identity: bytes
    since: float
    needs: Needs
    last_offered: float


class Priority:
    """Room is kept for one request at a time: the one that has waited longest."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._waiter: _Waiter | None = None

    def kept_from(self, identity: bytes) -> Needs:
        """The room that this request must leave free."""
        waiter = self._current()
        return waiter.needs if waiter and waiter.identity != identity else Needs()

    def refused(self, identity: bytes, waited: float, needs: Needs) -> bool:
        """Note that a request did not fit. True if room is now kept for it."""
        now, waiter = self._clock(), self._current()
        if waiter and waiter.identity == identity:
            self._waiter = replace(waiter, last_offered=now)
        elif waited >= OVERTAKE_SECONDS and (not waiter or now - waited < waiter.since):
            self._waiter = _Waiter(identity, now - waited, needs, now)
        else:
            return False
        return True

    def accepted(self, identity: bytes) -> None:
        if self._waiter and self._waiter.identity == identity:
            self._waiter = None

    def _current(self) -> _Waiter | None:
        if self._waiter and self._clock() - self._waiter.last_offered > _KEPT_SECONDS:
            self._waiter = None
        return self._waiter
