"""The bytes that a request's media may take, and the time that one download may."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterable, AsyncIterator

from omnipipe.protocol.errors import over_limit
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import format_bytes


class Allowance:
    """Counts one request's media against its limit."""

    def __init__(self, limits: MediaLimits) -> None:
        self._limit = limits.max_media_bytes
        self._used = 0

    def check(self, count: int) -> None:
        if self._used + count > self._limit:
            found = f"the request's media come to {format_bytes(self._used + count)} or more"
            raise over_limit(found, format_bytes(self._limit), "max_media_bytes", 413)

    def use(self, count: int) -> None:
        self.check(count)
        self._used += count

    def refund(self, count: int) -> None:
        self._used -= count

    async def counting(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            self.use(len(chunk))
            yield chunk


class TimeAllowance:
    """Counts all the requests for one medium against its time limit."""

    def __init__(self, limits: MediaLimits) -> None:
        self._limit = self._left = limits.fetch_timeout

    @contextlib.asynccontextmanager
    async def spending(self) -> AsyncIterator[None]:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._left):
                yield
        except TimeoutError:
            limit = f"{self._limit:g} s"
            raise over_limit("fetching took too long", limit, "fetch_timeout") from None
        finally:
            self._left -= time.monotonic() - began
