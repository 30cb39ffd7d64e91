"""The bounded queue: a request has a place in it, and scratch space, until its first token."""

import asyncio
import shutil
import uuid
from collections.abc import AsyncIterable
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

from blake3 import blake3

from omnipipe.media.probes import Source
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB, format_bytes

IN_MEMORY_BYTES = 1 * MiB
"""What one request may keep in memory; the rest goes to scratch files."""


@dataclass(frozen=True)
class Stored:
    source: Source
    digest: bytes
    size: int


class RequestQueue:
    def __init__(self, limits: MediaLimits, scratch: Path, stats: Stats) -> None:
        self.limits = limits
        self.scratch = scratch
        self.requests = 0
        self.bytes = 0
        stats.queue_bytes.set_function(lambda: self.bytes)

    def join(self) -> "QueueSlot":
        limit = self.limits.max_queue_requests
        if self.requests >= limit:
            found = f"the queue would hold {limit + 1} requests"
            raise over_limit(found, str(limit), "max_queue_requests", 429)
        return QueueSlot(self)


class QueueSlot:
    """One request's share of the queue. Leaving it removes the request's files."""

    def __init__(self, queue: RequestQueue) -> None:
        self._queue = queue
        self._folder: Path | None = None
        self._bytes = 0
        self._in_memory = 0
        self._arriving = 0
        self._left = False
        queue.requests += 1

    def __enter__(self) -> "QueueSlot":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.leave()

    def folder(self) -> Path:
        if self._folder is None:
            self._folder = self._queue.scratch / uuid.uuid4().hex
            self._folder.mkdir(mode=0o700)
        return self._folder

    def hold(self, count: int) -> None:
        limit = self._queue.limits.max_queue_bytes
        if count > 0 and self._queue.bytes + count > limit:
            found = f"the queue would hold {format_bytes(self._queue.bytes + count)}"
            status = 413 if self._bytes + count > limit else 429  # alone, it would not fit either
            raise over_limit(found, format_bytes(limit), "max_queue_bytes", status)
        self._bytes += count
        self._queue.bytes += count

    async def store(self, chunks: AsyncIterable[bytes]) -> Stored:
        """Keep and hash what arrives."""
        hasher, pending, size = blake3(), bytearray(), 0
        file: Path | None = None
        async for chunk in chunks:
            self.hold(len(chunk))
            size += len(chunk)
            pending += chunk
            self._arriving += len(chunk)
            if self._arriving > IN_MEMORY_BYTES:  # of all the request's downloads together
                file = await self._spill(pending, hasher, file)
                self._arriving -= len(pending)
                pending = bytearray()
        self._arriving -= len(pending)
        if file is None and self._in_memory + size <= IN_MEMORY_BYTES:
            self._in_memory += size
            return Stored(bytes(pending), hasher.update(pending).digest(), size)
        return Stored(await self._spill(pending, hasher, file), hasher.digest(), size)

    async def drop(self, stored: Stored) -> None:
        if isinstance(stored.source, Path):
            await asyncio.to_thread(stored.source.unlink)
        self.hold(-stored.size)

    def leave(self) -> None:
        if self._left:
            return
        self._left = True
        self._queue.requests -= 1
        self.hold(-self._bytes)
        if self._folder:
            asyncio.get_running_loop().run_in_executor(None, _remove, self._folder)

    async def _spill(self, content: bytearray, hasher: blake3, file: Path | None) -> Path:
        def append(file: Path) -> Path:
            hasher.update(content)
            with file.open("ab") as stream:
                stream.write(content)
            return file

        try:
            return await asyncio.to_thread(append, file or self.folder() / uuid.uuid4().hex)
        except OSError as error:
            raise scratch_failure(error) from error


def scratch_failure(error: OSError) -> RequestError:
    message = f"the server cannot write to its --scratch folder: {error.strerror}"
    return RequestError(message, "scratch_failed", 503)


def _remove(folder: Path) -> None:
    # A write that was cancelled may still be creating a file; renaming takes its path away.
    shutil.rmtree(folder.rename(folder.with_suffix(".gone")))
