"""The fetch stage: each source's bytes and their hash, within the request's limits."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

import aiohttp
from yarl import URL

from omnipipe.media.probes import Source
from omnipipe.media.sources import MissingBytesError
from omnipipe.media.time_range import ALL, TimeRange
from omnipipe.pod.lru import LRUCache
from omnipipe.preprocessor.admission.queue import QueueSlot, Stored
from omnipipe.preprocessor.fetch import ranges
from omnipipe.preprocessor.fetch.folders import Folders
from omnipipe.preprocessor.fetch.limits import Allowance, TimeAllowance
from omnipipe.preprocessor.fetch.ranges import Memory, RangedFile, Version
from omnipipe.preprocessor.fetch.sources import LocalPath, Url
from omnipipe.preprocessor.fetch.web import Web, changed, failed
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB

Origin = Stored | Url | LocalPath

_REMEMBERED_URLS = 4096


class WholeFile:
    """A source's content. One that its origin says is unchanged is downloaded only when needed."""

    def __init__(self, digest: bytes, size: int, load: Stored | Callable[[], Awaitable[Stored]]):
        self.digest = digest
        self.size = self.bytes_to_read = size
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
            raise changed()
        return self._content.source


File = WholeFile | RangedFile


@contextlib.contextmanager
def expecting_more(file: File) -> Iterator[None]:
    """If a job in the block lacks a piece of the file, the file's next `source` will have it."""
    try:
        yield
    except MissingBytesError as missing:
        assert isinstance(file, RangedFile)
        file.expect(missing.offset)
        raise


@dataclass(frozen=True)
class _Seen:
    version: Version
    digest: bytes | None
    """Of the content, if all of it was downloaded."""
    takes_ranges: bool


class Fetcher:
    def __init__(self, web: Web, folders: Folders, limits: MediaLimits) -> None:
        self._web = web
        self._folders = folders
        self._limits = limits
        self._seen: LRUCache[URL, _Seen | None] = LRUCache(_REMEMBERED_URLS)
        self._reads: LRUCache[tuple[bytes, TimeRange], Memory] = LRUCache(_REMEMBERED_URLS)

    def allowance(self) -> Allowance:
        return Allowance(self._limits)

    async def fetch(
        self, origin: Origin, slot: QueueSlot, allowance: Allowance, part: TimeRange = ALL
    ) -> File:
        """`part` is the time range of a video, for which some of a large file may be enough."""
        match origin:
            case Stored():
                allowance.use(origin.size)
                slot.hold(origin.size)
                stored = origin
            case LocalPath():
                stored = await self._copy(origin, slot, allowance)
            case Url():
                return await self._fetch_url(origin, slot, allowance, part)
        return WholeFile(stored.digest, stored.size, stored)

    async def _fetch_url(
        self, url: Url, slot: QueueSlot, allowance: Allowance, part: TimeRange
    ) -> File:
        time, in_part = TimeAllowance(self._limits), part != ALL
        last_hop: URL
        seen: _Seen | None = None

        def etag_of(hop: URL) -> str | None:
            nonlocal last_hop, seen
            last_hop, seen = hop, self._seen.get(hop)
            return seen.version.etag if seen and (in_part or seen.digest) else None

        def ranged(version: Version) -> RangedFile:
            if (memory := self._reads.get((version.digest, part))) is None:
                memory = Memory(
                    [ranges.span_for(0, [], version.size)],
                    partial(self._seen.put, version.url, None),
                )
                self._reads.put((version.digest, part), memory)
            return RangedFile(version, memory, self._web, slot, allowance, time)

        async def load_after_all(size: int) -> Stored:
            allowance.refund(size)
            return await self._download(url, slot, allowance, TimeAllowance(self._limits))

        stored = None
        async with time.spending(), self._web.get(url.text, etag_of, in_part) as response:
            if seen and response.status == 304:
                if in_part and seen.takes_ranges:
                    return ranged(seen.version)
                assert seen.digest
                allowance.use(size := seen.version.size)
                return WholeFile(seen.digest, size, partial(load_after_all, size))
            if in_part and (start := _start_of_ranges(response, last_hop)):
                self._seen.put(last_hop, _Seen(start[0], None, takes_ranges=True))
                await (file := ranged(start[0])).keep_start(response, start[1])
                return file
            if _is_whole(response):
                stored = await self._store(response, last_hop, slot, allowance)
        stored = stored or await self._download(url, slot, allowance, time)
        return WholeFile(stored.digest, stored.size, stored)

    async def _download(
        self, url: Url, slot: QueueSlot, allowance: Allowance, time: TimeAllowance
    ) -> Stored:
        hops: list[URL] = []
        async with time.spending(), self._web.get(url.text, hops.append) as response:
            return await self._store(response, hops[-1], slot, allowance)

    async def _store(
        self, response: aiohttp.ClientResponse, url: URL, slot: QueueSlot, allowance: Allowance
    ) -> Stored:
        allowance.check(response.content_length or 0)
        stored = await slot.store(allowance.counting(response.content.iter_any()))
        if (found := ranges.content_range(response)) and stored.size != found[1]:
            raise failed(f"the download from {url.host} broke off")
        if etag := _strong_etag(response):
            takes_ranges = _start_of_ranges(response, url) is not None
            self._seen.put(url, _Seen(Version(url, etag, stored.size), stored.digest, takes_ranges))
        elif self._seen.get(url):  # a 304 to the old tag must not bring the old bytes back
            self._seen.put(url, None)
        return stored

    async def _copy(self, path: LocalPath, slot: QueueSlot, allowance: Allowance) -> Stored:
        """A copy, so that what is decoded is what was hashed even if the file changes."""

        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await asyncio.to_thread(file.read, MiB):
                yield chunk

        async with TimeAllowance(self._limits).spending():
            with await asyncio.to_thread(self._folders.open, path.text) as file:
                allowance.check(os.fstat(file.fileno()).st_size)
                return await slot.store(allowance.counting(chunks()))


def _strong_etag(response: aiohttp.ClientResponse) -> str | None:
    """Only a strong tag promises the same bytes; a date is too coarse to."""
    etag = response.headers.get("ETag", "")
    return etag if etag.startswith('"') and etag.isascii() else None


def _is_whole(response: aiohttp.ClientResponse) -> bool:
    found = ranges.content_range(response)
    return response.status == 200 or (
        response.status == 206 and found is not None and found[0] == (0, found[1])
    )


def _start_of_ranges(response: aiohttp.ClientResponse, url: URL) -> tuple[Version, int] | None:
    """If the file is best read by ranges: its version, and how much of its start this holds."""
    offered = response.status == 200 and response.headers.get("Accept-Ranges") == "bytes"
    etag, found = _strong_etag(response), ranges.content_range(response)
    if not (etag and found and (offered or response.status == 206)):
        return None
    (start, end), size = found
    return (
        (Version(url, etag, size), end) if not start and size >= ranges.LEAST_FILE_BYTES else None
    )
