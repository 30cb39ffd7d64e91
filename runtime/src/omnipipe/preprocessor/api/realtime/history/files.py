"""A call's audio and frames, in scratch files that count as bytes of the queue."""

import asyncio
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from blake3 import blake3

from omnipipe.preprocessor.admission.fairness import key_name
from omnipipe.preprocessor.admission.queue import (
    RequestQueue,
    Stored,
    remove_folder,
    scratch_failure,
)
from omnipipe.preprocessor.api.realtime.history.items import file_of
from omnipipe.preprocessor.request import MediaRef
from omnipipe.protocol.errors import over_limit
from omnipipe.protocol.units import format_bytes


class CallFiles:
    def __init__(self, queue: RequestQueue, call_id: str) -> None:
        self._queue = queue
        self._name = call_id
        self._folder: Path | None = None
        self._sizes: dict[Path, int] = {}
        self.may_have_unused = False
        """Looking for unused files reads the whole history, so `tidy` waits for this."""

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    async def store(self, content: bytes) -> Stored:
        def write() -> bytes:
            path.write_bytes(content)
            return blake3(content).digest()

        limit = self._queue.limits.max_queue_bytes
        while (total := self._queue.bytes + len(content)) > limit:
            if not self._queue.evict_for(key_name.get(), len(content), lambda slot: slot.bytes):
                found = f"the queue would hold {format_bytes(total)}"
                raise over_limit(found, format_bytes(limit), "max_queue_bytes", 429)
        try:
            self._folder = self._queue.scratch.folder() / self._name
            self._folder.mkdir(exist_ok=True)
            path = self._folder / uuid.uuid4().hex
            self._sizes[path], self.may_have_unused = len(content), True
            self._queue.bytes = total
            return Stored(path, await asyncio.to_thread(write), len(content))
        except OSError as error:
            raise scratch_failure(error) from error

    async def read(self, medium: MediaRef) -> bytes:
        path = file_of(medium).source
        assert isinstance(path, Path)
        try:
            return await asyncio.to_thread(path.read_bytes)
        except OSError as error:
            raise scratch_failure(error) from error

    def tidy(self, in_use: Callable[[], Iterable[MediaRef]]) -> None:
        """Removes the files that are not in use."""
        if not self.may_have_unused:
            return
        self.may_have_unused = False
        needed = {file_of(medium).source for medium in in_use()}
        for path in [path for path in self._sizes if path not in needed]:
            self._queue.bytes -= self._sizes.pop(path)
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._queue.bytes -= self.size
        self._sizes.clear()
        if self._folder:
            asyncio.get_running_loop().run_in_executor(None, remove_folder, self._folder)
