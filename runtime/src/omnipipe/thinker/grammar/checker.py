"""Grammars are tried in a process of their own before an engine sees them."""

import asyncio
import contextlib
import hashlib
import json
import sys
from subprocess import DEVNULL, PIPE

import msgspec

from omnipipe.pod.lru import LRUCache
from omnipipe.protocol.prompt import Sampling
from omnipipe.thinker.errors import BusyError, EngineError, PromptError
from omnipipe.thinker.grammar import trial
from omnipipe.thinker.grammar.constraint import ConstraintSpec

MAX_GRAMMAR_BYTES = 1024**2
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
        if not (spec := ConstraintSpec.of(sampling)) or spec.grammar is None:
            return
        if not spec.stops:
            raise PromptError(f"a {spec.noun} needs a stop token, with which its answer ends")
        source = msgspec.json.encode(spec.grammar)
        size = len(spec.grammar.encode() if isinstance(spec.grammar, str) else source)
        if size > MAX_GRAMMAR_BYTES:
            raise PromptError(f"the {spec.noun} is over the limit of {MAX_GRAMMAR_BYTES} bytes")
        if fault := await self._fault(source):
            raise PromptError(f"the {spec.noun} cannot be used: {fault}")

    async def _fault(self, source: bytes) -> str:
        key = hashlib.sha256(source).digest()
        if (fault := self._faults.get(key)) is not None:
            return fault
        if key not in self._pending:
            if len(self._pending) >= _MAX_PENDING:
                raise BusyError("too many new grammars are being compiled")
            self._pending[key] = asyncio.create_task(self._try_and_cache(key, source))
        done, _ = await asyncio.wait([self._pending[key]], timeout=PATIENCE_SECONDS)
        if not done:
            raise BusyError("the grammar is still being compiled")
        return done.pop().result()

    async def _try_and_cache(self, key: bytes, source: bytes) -> str:
        try:
            async with self._trials:
                fault = await _try(source)
        finally:
            del self._pending[key]
        self._faults.put(key, fault)
        return fault


async def _try(source: bytes) -> str:
    # In a session of its own, so that the signal that drains the thinker does not kill it.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", trial.__file__),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        start_new_session=True,
    )
    try:
        report, _ = await process.communicate(source)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if (code := await process.wait()) < 0:
        return "it is too complex to compile"
    if not report:
        raise EngineError(f"the grammar compiler gave no verdict, and exited with {code}")
    fault: str = json.loads(report)
    return fault[:_FAULT_LENGTH]
