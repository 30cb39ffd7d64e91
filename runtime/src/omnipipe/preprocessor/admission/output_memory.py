"""A bound on memory: for the outputs that answers keep until they are sent, and for live calls."""

import contextlib
from collections.abc import Callable, Iterator

from omnipipe.protocol.errors import over_limit
from omnipipe.protocol.units import format_bytes

_COPIES = 3
"""At its peak an output exists as chunks, joined, and encoded."""
_FREE_SHARE = 8
"""Each of a call's buffers may hold `--max-call-bytes` divided by this without being charged.
An ordinary call stays below that, so it goes on when others have filled the budget."""


class BufferCharge:
    """What one of a call's buffers takes of the budget. Resize it to 0 when the buffer goes."""

    def __init__(self, change: Callable[[int], None], free_bytes: int) -> None:
        self.free_bytes = free_bytes
        self._change = change
        self._charged = 0

    def resize(self, size: int) -> None:
        """Raises, and changes nothing, if the budget has no room for the buffer to grow so far."""
        charged = max(0, size - self.free_bytes)
        self._change(charged - self._charged)
        self._charged = charged

    def shrink(self, size: int) -> None:
        """Never raises."""
        self.resize(min(size, self.free_bytes + self._charged))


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

    def for_call(self, max_call_bytes: int) -> BufferCharge:
        def change(count: int) -> None:
            if count > 0 and (total := self._bytes + count) > self._limit:
                found = f"calls and unsent answers would take {format_bytes(total)}"
                raise over_limit(found, format_bytes(self._limit), "output_memory", 429)
            self._bytes += count

        return BufferCharge(change, max_call_bytes // _FREE_SHARE)
