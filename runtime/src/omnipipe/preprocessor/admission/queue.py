"""The bounded queue: a request has a slot in it, and scratch space, until its first token.

A lone API key may fill the whole queue. When it is full, a key that holds less of it takes room
from the key that holds most, whose newest request gets 429.
"""

import asyncio
import contextlib
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from blake3 import blake3

from omnipipe.preprocessor.admission.fairness import key_name
from omnipipe.preprocessor.admission.scratch import Scratch
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB, format_bytes

IN_MEMORY_BYTES = 1 * MiB
"""What one request may keep in memory; the rest goes to scratch files."""


@dataclass(frozen=True)
class Stored:
    source: bytes | Path
    digest: bytes
    size: int


class RequestQueue:
    def __init__(self, limits: MediaLimits, scratch: Scratch, stats: Stats) -> None:
        self.limits = limits
        self.scratch = scratch
        self.slots: list[QueueSlot] = []
        self.bytes = 0
        stats.queue_bytes.set_function(lambda: self.bytes)

    def join(self) -> "QueueSlot":
        limit = self.limits.max_queue_requests
        if len(self.slots) >= limit and not self.evict_for(key_name.get(), 1, lambda _: 1):
            found = f"the queue would hold {limit + 1} requests"
            raise over_limit(found, str(limit), "max_queue_requests", 429)
        return QueueSlot(self)

    def evict_for(self, name: str, wanted: int, size: Callable[["QueueSlot"], int]) -> bool:
        """Evict a request of the key that holds most, unless the key `name` would hold as much."""
        held: Counter[str] = Counter()
        for slot in self.slots:
            held[slot.key_name] += size(slot)
        if not held or (most := held.most_common(1)[0])[1] <= held[name] + wanted:
            return False
        next(s for s in reversed(self.slots) if s.key_name == most[0] and size(s)).evict()
        return True


class QueueSlot:
    """One request's share of the queue. Leaving it removes the request's files."""

    def __init__(self, queue: RequestQueue) -> None:
        self._queue = queue
        self._folder: Path | None = None
        self.bytes = 0
        self._in_memory = 0
        self._arriving = 0
        self._left = False
        self._evicted = asyncio.Event()
        self.key_name = key_name.get()
        queue.slots.append(self)

    def __enter__(self) -> "QueueSlot":
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()

    def folder(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(dir=self._queue.scratch.folder()))
        return self._folder

    def hold(self, count: int) -> None:
        if self._evicted.is_set():
            raise _eviction()
        limit = self._queue.limits.max_queue_bytes
        while count > 0 and self._queue.bytes + count > limit:
            if self._queue.evict_for(self.key_name, count, lambda slot: slot.bytes):
                continue
            found = f"the queue would hold {format_bytes(self._queue.bytes + count)}"
            status = 413 if self.bytes + count > limit else 429  # alone, it would not fit either
            raise over_limit(found, format_bytes(limit), "max_queue_bytes", status)
        self.bytes += count
        self._queue.bytes += count

    async def store(self, chunks: AsyncIterable[bytes], hashed: bool = True) -> Stored:
        """Keep what arrives. Unless it is `hashed`, its digest is empty."""
        hasher, pending, size, spilled = blake3() if hashed else None, list[bytes](), 0, 0
        file: Path | None = None
        async for chunk in chunks:
            self.hold(len(chunk))
            size += len(chunk)
            pending.append(chunk)
            self._arriving += len(chunk)
            if self._arriving > IN_MEMORY_BYTES:  # of all the request's downloads together
                file = await self._spill(pending, hasher, file)
                self._arriving -= size - spilled
                pending, spilled = [], size
        self._arriving -= size - spilled
        if file is None and self._in_memory + size <= IN_MEMORY_BYTES:
            self._in_memory += size
            content = b"".join(pending)
            return Stored(content, hasher.update(content).digest() if hasher else b"", size)
        file = await self._spill(pending, hasher, file)
        return Stored(file, hasher.digest() if hasher else b"", size)

    async def drop(self, stored: Stored) -> None:
        if isinstance(stored.source, Path):
            await asyncio.to_thread(stored.source.unlink, missing_ok=True)
        self.hold(-stored.size)

    def leave(self) -> None:
        if self._left:
            return
        self._left = True
        self._queue.slots.remove(self)
        self.hold(-self.bytes)
        if self._folder:
            asyncio.get_running_loop().run_in_executor(None, remove_folder, self._folder)

    def evict(self) -> None:
        self.leave()
        self._evicted.set()

    async def eviction(self) -> NoReturn:
        """Raises the request's error if it is evicted."""
        await self._evicted.wait()
        raise _eviction()

    async def _spill(self, chunks: list[bytes], hasher: blake3 | None, file: Path | None) -> Path:
        def append(file: Path) -> Path:
            if hasher:
                for chunk in chunks:
                    hasher.update(chunk)
            with file.open("ab") as stream:
                stream.writelines(chunks)
            return file

        try:
            return await asyncio.to_thread(append, file or self.folder() / uuid.uuid4().hex)
        except OSError as error:
            raise scratch_failure(error) from error


def scratch_failure(error: OSError) -> RequestError:
    message = f"the server cannot write to its --scratch folder: {error.strerror}"
    return RequestError(message, "scratch_failed", 503)


def _eviction() -> RequestError:
    found = "this API key holds the most of a full queue, and another key needed the room"
    return RequestError(f"{found}; send the request again", "limit_exceeded", 429)


def remove_folder(folder: Path) -> None:
    # A write that was cancelled may still be creating a file; renaming takes its path away.
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(folder.with_suffix(".gone")))
