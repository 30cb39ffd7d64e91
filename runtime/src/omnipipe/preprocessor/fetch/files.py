"""The fetch stage: each source's bytes and their hash, within the request's limits."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from yarl import URL

from omnipipe.media.probes import Source
from omnipipe.pod.lru import LRUCache
from omnipipe.preprocessor.admission.queue import QueueSlot, Stored
from omnipipe.preprocessor.fetch.folders import Folders
from omnipipe.preprocessor.fetch.sources import LocalPath, Url
from omnipipe.preprocessor.fetch.web import Web
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB, format_bytes

Origin = Stored | Url | LocalPath

_REMEMBERED_URLS = 4096


class File:
    """A source's content. One that its origin says is unchanged is downloaded only when needed."""

    def __init__(self, digest: bytes, size: int, load: Stored | Callable[[], Awaitable[Stored]]):
        self.digest = digest
        self.size = size
        self._content = load
        self._loading = asyncio.Lock()

    @property
    def is_fetched(self) -> bool:
        return isinstance(self._content, Stored)

    async def source(self) -> Source:
        async with self._loading:
            if not isinstance(self._content, Stored):
                self._content = await self._content()
        if self._content.digest != self.digest:
            message = "the URL's content changed during the request; send it again"
            raise RequestError(message, "source_changed", 409)
        return self._content.source


@dataclass(frozen=True)
class _Seen:
    etag: str
    digest: bytes
    size: int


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


class Fetcher:
    def __init__(self, web: Web, folders: Folders, limits: MediaLimits) -> None:
        self._web = web
        self._folders = folders
        self._limits = limits
        self._seen: LRUCache[URL, _Seen | None] = LRUCache(_REMEMBERED_URLS)

    def allowance(self) -> Allowance:
        return Allowance(self._limits)

    async def fetch(self, origin: Origin, slot: QueueSlot, allowance: Allowance) -> File:
        match origin:
            case Stored():
                allowance.use(origin.size)
                slot.hold(origin.size)
                stored = origin
            case LocalPath():
                stored = await self._copy(origin, slot, allowance)
            case Url():
                found = await self._download(origin, slot, allowance, revalidate=True)
                if isinstance(found, _Seen):
                    return self._unchanged(origin, found, slot, allowance)
                stored = found
        return File(stored.digest, stored.size, stored)

    def _unchanged(self, url: Url, seen: _Seen, slot: QueueSlot, allowance: Allowance) -> File:
        async def load() -> Stored:
            allowance.refund(seen.size)
            stored = await self._download(url, slot, allowance, revalidate=False)
            assert isinstance(stored, Stored)
            return stored

        allowance.use(seen.size)
        return File(seen.digest, seen.size, load)

    async def _download(
        self, url: Url, slot: QueueSlot, allowance: Allowance, revalidate: bool
    ) -> Stored | _Seen:
        last_hop: URL
        seen: _Seen | None = None

        def etag_of(hop: URL) -> str | None:
            nonlocal last_hop, seen
            last_hop, seen = hop, self._seen.get(hop) if revalidate else None
            return seen.etag if seen else None

        async with self._in_time(), self._web.get(url.text, etag_of) as response:
            if seen and response.status == 304:
                return seen
            allowance.check(response.content_length or 0)
            stored = await slot.store(allowance.counting(response.content.iter_any()))
        # Only a strong tag promises the same bytes; a date is too coarse to.
        etag = response.headers.get("ETag", "")
        if etag.startswith('"') and etag.isascii():
            self._seen.put(last_hop, _Seen(etag, stored.digest, stored.size))
        elif self._seen.get(last_hop):  # a 304 to the old tag must not bring the old bytes back
            self._seen.put(last_hop, None)
        return stored

    async def _copy(self, path: LocalPath, slot: QueueSlot, allowance: Allowance) -> Stored:
        """A copy, so that what is decoded is what was hashed even if the file changes."""

        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await asyncio.to_thread(file.read, MiB):
                yield chunk

        async with self._in_time():
            with await asyncio.to_thread(self._folders.open, path.text) as file:
                allowance.check(os.fstat(file.fileno()).st_size)
                return await slot.store(allowance.counting(chunks()))

    @contextlib.asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._limits.fetch_timeout):
                yield
        except TimeoutError:
            limit = f"{self._limits.fetch_timeout:g} s"
            raise over_limit("fetching took too long", limit, "fetch_timeout") from None
