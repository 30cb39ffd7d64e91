"""SGLang behind the engine interface."""

import asyncio
import logging
import tempfile
import time
import uuid
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path

import psutil
import torch
from prometheus_client import REGISTRY, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.multiprocess import MultiProcessCollector

from omnipipe.protocol.prompt import Prompt, Sampling
from omnipipe.thinker.engines.injection import positions_of
from omnipipe.thinker.engines.interface import EngineConfig, EngineStatus, Job, LoraUpdate, Output
from omnipipe.thinker.engines.sglang import adapter_files
from omnipipe.thinker.engines.sglang.compat import multimodal_inputs
from omnipipe.thinker.engines.sglang.compat.frontend import sampling as translation
from omnipipe.thinker.engines.sglang.compat.frontend.arguments import server_arguments
from omnipipe.thinker.engines.sglang.compat.frontend.engine import Frontend
from omnipipe.thinker.engines.sglang.compat.scheduler import process as scheduler
from omnipipe.thinker.engines.sglang.constraint_files import ConstraintFiles
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig
from omnipipe.thinker.engines.sglang.shared_embeddings import EmbeddingMemory
from omnipipe.thinker.engines.warm_up import warm_up
from omnipipe.thinker.errors import EngineError, PromptError
from omnipipe.thinker.grammar.constraint import ConstraintSpec
from omnipipe.thinker.watchdog import stall_seconds

log = logging.getLogger(__name__)

Chunks = asyncio.Queue[translation.Chunk | None]


class SGLangEngine:
    def __init__(self, config: EngineConfig, scheduler_config: SchedulerConfig) -> None:
        self._config = config
        self._scheduler_config = scheduler_config
        self._memory = EmbeddingMemory(config.hardware.dtype, config.settings.embedding_cache_bytes)
        self._constraints = ConstraintFiles(config.scratch)
        self._relays: set[asyncio.Task[None]] = set()
        self._prefilling: dict[str, int] = {}
        """The prompt tokens of each job that has no token yet."""
        self._last_progress = time.monotonic()
        self._last_prefill = 0
        scheduler_config.last_prefill.touch()
        self.failure = ""
        logging.getLogger("sglang").setLevel(scheduler_config.log_level.upper())
        arguments = server_arguments(config, scheduler_config.arguments)
        self._frontend = Frontend(arguments, scheduler_config)
        self._schedulers = [psutil.Process(pid) for pid in self._frontend.scheduler_pids]
        self.capacity = self._frontend.capacity
        self._frontend.listen(on_death=self._died)

    @property
    def stalled_seconds(self) -> float:
        last_prefill = self._scheduler_config.last_prefill.stat().st_mtime_ns
        if not self._relays or last_prefill != self._last_prefill:
            self._last_prefill, self._last_progress = last_prefill, time.monotonic()
        tokens, chunk = max(self._prefilling.values(), default=0), self._frontend.chunk_tokens
        step_tokens = min(tokens, chunk) if chunk > 0 else tokens
        return stall_seconds(time.monotonic() - self._last_progress, step_tokens)

    def abandon(self, reason: str) -> None:
        self.failure = self.failure or reason
        for relay in self._relays:
            relay.cancel()

    def allocate(self, tokens: int, width: int) -> torch.Tensor:
        return self._memory.allocate(tokens, width)

    def allocate_output(self, tokens: int, width: int) -> torch.Tensor:
        return self._memory.allocate_shared(tokens, width)

    def check(self, prompt: Prompt, sampling: Sampling) -> None:
        translation.check(sampling, on_gpu=bool(self._config.hardware.gpus))
        if self._scheduler_config.round_positions and prompt.positions:
            last = round(positions_of(prompt).max()) + sampling.max_tokens
            if last >= (size := self._config.dimensions.context_length):
                raise PromptError(f"with --round-positions, positions must stay below {size}")

    async def generate(self, job: Job) -> AsyncGenerator[Output, None]:
        if self.failure:
            raise EngineError(self.failure)
        request_id, chunks = uuid.uuid4().hex, Chunks()
        self._prefilling[request_id] = job.prompt.length
        relay = asyncio.create_task(self._relay(job, request_id, chunks))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: self._prefilling.pop(request_id, None))
        relay.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            started = False
            while chunk := await chunks.get():
                tokens, end = translation.read(chunk, job.sampling)
                if not started:
                    started = True
                    for output in translation.beginning(chunk, job.prompt, job.sampling):
                        yield output
                if tokens.ids:
                    yield tokens
                if end:
                    yield end
                    return
            raise EngineError(self.failure or f"SGLang failed the request: {relay.exception()}")
        finally:
            if not relay.done():
                self._frontend.abort(request_id)
                await asyncio.wait([relay])

    async def load_adapter(self, adapter: str, updates: Mapping[str, LoraUpdate]) -> None:
        with tempfile.TemporaryDirectory(dir=self._config.scratch) as folder:
            await asyncio.to_thread(adapter_files.write, Path(folder), updates)
            await self._frontend.load_adapter(adapter, folder)

    async def unload_adapter(self, adapter: str) -> None:
        await self._frontend.unload_adapter(adapter)

    async def warm_up(self) -> None:
        chunk = self._frontend.chunk_tokens
        step_tokens = chunk if chunk > 0 else self.capacity.prefill_tokens
        await warm_up(self, on_gpu=bool(self._config.hardware.gpus), step_tokens=step_tokens)

    async def status(self) -> EngineStatus:
        if not all(map(_alive, self._schedulers)):
            self._died()
        return EngineStatus() if self.failure else await self._frontend.status()

    def metrics(self) -> bytes:
        return generate_latest(_SGLangCollector())

    def close(self) -> None:
        self.failure = self.failure or "the engine has been stopped"
        self._frontend.close()

    async def _relay(self, job: Job, request_id: str, chunks: Chunks) -> None:
        """Runs until the scheduler confirms the end, even if the request was cancelled."""
        mm_inputs = self._mm_inputs(job) if job.prompt.media else None
        with self._constraints.written(ConstraintSpec.of(job.sampling)) as path:
            async for chunk in await self._frontend.generate(request_id, job, mm_inputs, path):
                self._last_progress = time.monotonic()
                self._prefilling.pop(request_id, None)
                chunks.put_nowait(chunk)

    def _mm_inputs(self, job: Job) -> object:
        return multimodal_inputs.pack(
            job.prompt,
            {key: self._memory.share(tensor) for key, tensor in job.embeddings.items()},
            None if job.hidden is None else self._memory.share(job.hidden),
            mrope=self._config.dimensions.mrope,
            rounded=self._scheduler_config.round_positions,
        )

    def _died(self) -> None:
        if not self.failure:
            reason = scheduler.last_error(self._scheduler_config)
            self.abandon(f"SGLang's scheduler has died{reason}")
            log.error("%s", self.failure)


class _SGLangCollector:
    """The schedulers' metrics from their files, and the front end's from this process."""

    def collect(self) -> list[Metric]:
        families = [*REGISTRY.collect(), *MultiProcessCollector(None).collect()]  # type: ignore[no-untyped-call]
        return list(
            {each.name: each for each in families if each.name.startswith("sglang")}.values()
        )


def _alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
