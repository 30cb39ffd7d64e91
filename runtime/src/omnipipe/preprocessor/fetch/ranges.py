"""A large file at a URL, of which only the pieces that a decoder reads are fetched.

No worker waits for the network: a read outside the pieces ends its job with `MissingBytesError`,
and the job runs again once that piece is here. Every piece is of the same `Version`.
"""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import aiohttp
import msgspec
from blake3 import blake3
from yarl import URL

from omnipipe.media.probes import PartialFile, Piece
from omnipipe.preprocessor.admission.queue import QueueSlot, scratch_failure
from omnipipe.preprocessor.fetch.limits import Allowance, TimeAllowance
from omnipipe.preprocessor.fetch.web import Web, changed, failed
from omnipipe.protocol.units import MiB

LEAST_FILE_BYTES = 8 * MiB
"""A smaller file is downloaded whole."""
_STEPS = 256
_STEP_BYTES = (MiB // 8, 4 * MiB)
_MOST_PIECES = 64
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", re.ASCII | re.IGNORECASE)

Span = tuple[int, int]
"""The first byte's offset, and that of the byte after the last."""


@dataclass(frozen=True)
class Version:
    """A strong ETag names one sequence of bytes, but only at its own URL."""

    url: URL
    etag: str
    size: int

    @property
    def digest(self) -> bytes:
        """Keyed, so that it is the hash of no content that a client could send."""
        name = msgspec.msgpack.encode((str(self.url), self.etag, self.size))
        return blake3(name, derive_key_context="omnipipe: a version of a URL").digest()


def content_range(response: aiohttp.ClientResponse) -> tuple[Span, int] | None:
    """The bytes that a response holds, and the size of the whole file, if it says both."""
    if response.headers.get("Content-Encoding", "identity").lower() != "identity":
        return None
    if response.status == 200:
        size = response.content_length
        return None if size is None else ((0, size), size)
    if not (found := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))):
        return None
    first, last, size = map(int, found.groups())
    return ((first, last + 1), size) if first <= last < size else None


def span_for(offset: int, held: Sequence[Span], size: int) -> Span:
    """What to fetch for a read at `offset`. `held` is in order, and no two of it adjoin.

    A run of reads gets ever longer pieces, since the job starts again after each. A job that has
    read a third of the file, or jumps about in it, has no index to go by, and gets all of it.
    """
    if 3 * sum(end - start for start, end in held) > size or len(held) >= _MOST_PIECES:
        return 0, size
    step = min(max(size // _STEPS, _STEP_BYTES[0]), _STEP_BYTES[1])
    run = next((end - start for start, end in held if start <= offset < end + step), 0)
    # A seek lands a little before the place that the reader then wants.
    return max(0, offset - step // 4), min(size, offset + max(step, run // 2))


def gaps(span: Span, held: Sequence[Span]) -> Iterator[Span]:
    at, stop = span
    for start, end in (*held, (stop, stop)):
        if at < min(start, stop):
            yield at, min(start, stop)
        at = max(at, end)


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


@dataclass
class Memory:
    """Shared by all the requests about one time range of one version."""

    spans: Sequence[Span]
    """Those that jobs have read so far. The first begins the file."""
    forget_version: Callable[[], None]


class RangedFile:
    def __init__(
        self,
        version: Version,
        memory: Memory,
        web: Web,
        slot: QueueSlot,
        allowance: Allowance,
        time: TimeAllowance,
    ) -> None:
        self.digest = version.digest
        self.size = version.size
        self._version = version
        self._memory = memory
        self._web = web
        self._slot = slot
        self._allowance = allowance
        self._time = time
        self._pieces: list[Piece] = []
        self._stored = 0
        self._fetching = asyncio.Lock()
        try:
            self._path = slot.folder() / uuid.uuid4().hex
        except OSError as error:
            raise scratch_failure(error) from error

    @property
    def is_fetched(self) -> bool:
        return not any(next(gaps(span, self._held), None) for span in self._memory.spans)

    @property
    def bytes_to_read(self) -> int:
        return sum(end - start for start, end in self._memory.spans)

    def expect(self, offset: int) -> None:
        """A job has read at `offset`, so `source` will have a piece there from now on."""
        spans = self._memory.spans
        if not any(start <= offset < end for start, end in spans):
            self._memory.spans = _joined([*spans, span_for(offset, spans, self.size)])

    async def source(self) -> PartialFile:
        async with self._fetching:
            for span in self._memory.spans:
                await self._fill(span)
        return PartialFile(self._path, self.size, tuple(self._pieces))

    async def keep_start(self, response: aiohttp.ClientResponse, end: int) -> None:
        """Of a response with the first `end` bytes, as many as will be read."""
        await self._keep(response, (0, min(end, self._memory.spans[0][1])))

    @property
    def _held(self) -> list[Span]:
        return _joined((piece.start, piece.end) for piece in self._pieces)

    async def _fill(self, span: Span) -> None:
        while gap := next(gaps(span, self._held), None):
            self._allowance.check(gap[1] - gap[0])
            version = self._version
            async with (
                self._time.spending(),
                self._web.get_range(version.url, version.etag, *gap) as response,
            ):
                await self._keep(response, self._span_of(response, gap))

    def _span_of(self, response: aiohttp.ClientResponse, asked: Span) -> Span:
        """An origin may send less than was asked for, or the whole file."""
        found = content_range(response)
        # Not every origin heeds If-Match.
        same = response.status in (200, 206) and response.headers.get("ETag") == self._version.etag
        if not same or (found and found[1] != self.size):
            self._memory.forget_version()
            raise changed()
        if not found or (response.status == 206 and found[0][0] != asked[0]):
            raise failed(f"{self._version.url.host} sent other bytes than the range asked for")
        return found[0]

    async def _keep(self, response: aiohttp.ClientResponse, span: Span) -> None:
        start, end = span
        self._allowance.check(end - start)
        stored_at = self._stored
        async for block in self._blocks(response, end - start):
            self._allowance.use(len(block))
            self._slot.hold(len(block))
            try:
                await asyncio.to_thread(self._write, block, self._stored)
            except OSError as error:
                raise scratch_failure(error) from error
            self._stored += len(block)
        last = self._pieces[-1] if self._pieces else None
        if last and last.end == start and last.stored_at + start - last.start == stored_at:
            self._pieces[-1] = Piece(last.start, end, last.stored_at)
        else:
            self._pieces.append(Piece(start, end, stored_at))

    async def _blocks(self, response: aiohttp.ClientResponse, left: int) -> AsyncIterator[bytes]:
        while left:
            if not (block := await response.content.read(min(left, MiB))):
                raise failed(f"the download from {self._version.url.host} broke off")
            left -= len(block)
            yield block

    def _write(self, block: bytes, offset: int) -> None:
        self._path.touch()
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.write(block)
