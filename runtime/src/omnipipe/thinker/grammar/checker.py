"""Schemas are tried in a process of their own before an engine sees them."""

import asyncio
import contextlib
import hashlib
import json
import sys
from subprocess import DEVNULL, PIPE

from omnipipe.pod.lru import LRUCache
from omnipipe.protocol.prompt import Sampling
from omnipipe.thinker.errors import BusyError, EngineError, PromptError
from omnipipe.thinker.grammar import trial

MAX_SCHEMA_BYTES = 1024**2
PATIENCE_SECONDS = 8.0
"""Less than a preprocessor waits for a reply. The trial goes on, for when it offers again."""
_CACHED_RESULTS = 4096
_MAX_PENDING = 32
_TRIALS_AT_ONCE = 2
_FAULT_LENGTH = 500


class GrammarChecker:
    def __init__(self) -> None:
        self._faults: LRUCache[bytes, str] = LRUCache(_CACHED_RESULTS)
        self._pending: dict[bytes, asyncio.Task[str]] = {}
        self._trials = asyncio.Semaphore(_TRIALS_AT_ONCE)

    async def check(self, sampling: Sampling) -> None:
        if sampling.json_schema is None:
            return
        if not sampling.stop_token_ids:
            raise PromptError("a JSON schema needs a stop token, with which its answer ends")
        if len(schema := sampling.json_schema.encode()) > MAX_SCHEMA_BYTES:
            raise PromptError(f"the JSON schema is over the limit of {MAX_SCHEMA_BYTES} bytes")
        if fault := await self._fault(schema):
            raise PromptError(f"the JSON schema cannot be used: {fault}")

    async def _fault(self, schema: bytes) -> str:
        key = hashlib.sha256(schema).digest()
        if (fault := self._faults.get(key)) is not None:
            return fault
        if key not in self._pending:
            if len(self._pending) >= _MAX_PENDING:
                raise BusyError("too many new JSON schemas are being compiled")
            self._pending[key] = asyncio.create_task(self._try_and_cache(key, schema))
        done, _ = await asyncio.wait([self._pending[key]], timeout=PATIENCE_SECONDS)
        if not done:
            raise BusyError("the JSON schema is still being compiled")
        return done.pop().result()

    async def _try_and_cache(self, key: bytes, schema: bytes) -> str:
        try:
            async with self._trials:
                fault = await _try(schema)
        finally:
            del self._pending[key]
        self._faults.put(key, fault)
        return fault


async def _try(schema: bytes) -> str:
    # In a session of its own, so that the signal that drains the thinker is no verdict.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", trial.__file__),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        start_new_session=True,
    )
    try:
        report, _ = await process.communicate(schema)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if (code := await process.wait()) < 0:
        return "it is too complex to compile"
    if not report:
        raise EngineError(f"the schema compiler gave no verdict, and exited with {code}")
    fault: str = json.loads(report)
    return fault[:_FAULT_LENGTH]
