"""A bound on the arrays and log-probabilities that answers keep in memory until they are sent."""

import contextlib
from collections.abc import Callable, Iterator

from omnipipe.protocol.errors import over_limit
from omnipipe.protocol.units import format_bytes

_COPIES = 3
"""At its peak an output exists as chunks, joined, and encoded."""


class OutputMemoryBudget:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._bytes = 0

    @contextlib.contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives one request the means to hold bytes, and frees them afterwards."""
        own = 0

        def hold(count: int) -> None:
            nonlocal own
            count *= _COPIES
            if (total := self._bytes + count) > self._limit:
                found = f"the outputs of unsent answers would take {format_bytes(total)}"
                status = 413 if own + count > self._limit else 429
                raise over_limit(found, format_bytes(self._limit), "output_memory", status)
            own += count
            self._bytes = total

        try:
            yield hold
        finally:
            self._bytes -= own
