"""SGLang behind the engine interface."""

import asyncio
import logging
import signal
import time
import uuid
from collections.abc import AsyncGenerator
from pathlib import Path

import psutil
import torch
from prometheus_client import REGISTRY, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.multiprocess import MultiProcessCollector
from sglang.srt.managers.load_snapshot import shm_path_for
from sglang.srt.server_args import ServerArgs

from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.exchange import Started
from omnipipe.protocol.prompt import Prompt, Sampling
from omnipipe.thinker.engines.arguments import bad_arguments
from omnipipe.thinker.engines.injection import positions_of
from omnipipe.thinker.engines.interface import (
    EngineCapacity,
    EngineConfig,
    EngineStatus,
    Job,
    Output,
)
from omnipipe.thinker.engines.sglang.compat import multimodal_inputs
from omnipipe.thinker.engines.sglang.compat import sampling as translation
from omnipipe.thinker.engines.sglang.compat.frontend import Frontend
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig
from omnipipe.thinker.engines.sglang.shared_embeddings import EmbeddingMemory
from omnipipe.thinker.errors import EngineError, PromptError
from omnipipe.thinker.watchdog import stall_seconds

log = logging.getLogger(__name__)

Chunks = asyncio.Queue[translation.Chunk | None]


class SGLangEngine:
    """Make it on the main thread with the event loop running: SGLang binds to both."""

    def __init__(
        self, engine_config: EngineConfig, arguments: ServerArgs, scheduler_config: SchedulerConfig
    ) -> None:
        self._engine_config = engine_config
        self._scheduler_config = scheduler_config
        self._memory = EmbeddingMemory(
            engine_config.hardware.dtype, engine_config.settings.embedding_cache_bytes
        )
        self._relays: set[asyncio.Task[None]] = set()
        self._prefilling: dict[str, int] = {}
        """The prompt tokens of each job that has no token yet."""
        self._last_progress = time.monotonic()
        self._last_prefill = 0
        scheduler_config.last_prefill.touch()
        self.failure = ""
        logging.getLogger("sglang").setLevel(scheduler_config.log_level.upper())
        self._front = _start(arguments, scheduler_config)
        self._manager = self._front.tokenizer_manager
        self._schedulers = [psutil.Process(pid) for pid in self._front.get_all_child_pids()]
        self.capacity = EngineCapacity(
            self._manager.config_value("max_running_requests"),
            self._manager.config_value("max_prefill_tokens"),
            self._manager.max_req_input_len,
        )
        self._chunk_tokens: int = self._manager.config_value("chunked_prefill_size") or -1
        self._listen()

    @property
    def stalled_seconds(self) -> float:
        last_prefill = self._scheduler_config.last_prefill.stat().st_mtime_ns
        if not self._relays or last_prefill != self._last_prefill:
            self._last_prefill, self._last_progress = last_prefill, time.monotonic()
        tokens = max(self._prefilling.values(), default=0)
        step_tokens = min(tokens, self._chunk_tokens) if self._chunk_tokens > 0 else tokens
        return stall_seconds(time.monotonic() - self._last_progress, step_tokens)

    def abandon(self, reason: str) -> None:
        self.failure = self.failure or reason
        for relay in self._relays:
            relay.cancel()

    def allocate(self, rows: int, width: int) -> torch.Tensor:
        return self._memory.allocate(rows, width)

    def allocate_output(self, rows: int, width: int) -> torch.Tensor:
        return self._memory.allocate_shared(rows, width)

    def check(self, prompt: Prompt, sampling: Sampling) -> None:
        translation.check(sampling, on_gpu=bool(self._engine_config.hardware.gpus))
        if self._scheduler_config.round_positions and prompt.positions:
            last = round(positions_of(prompt).max()) + sampling.max_tokens
            if last >= (size := self._engine_config.dimensions.context_length):
                raise PromptError(f"with --round-positions, positions must stay below {size}")

    async def generate(self, job: Job) -> AsyncGenerator[Output, None]:
        if self.failure:
            raise EngineError(self.failure)
        name, chunks = uuid.uuid4().hex, Chunks()
        self._prefilling[name] = job.prompt.length
        relay = asyncio.create_task(self._relay(job, name, chunks))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: self._prefilling.pop(name, None))
        relay.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            started = False
            while chunk := await chunks.get():
                tokens, end = translation.read(chunk, job.sampling)
                if not started:
                    started = True
                    yield Started(chunk["meta_info"]["cached_tokens"])
                if tokens.ids:
                    yield tokens
                if end:
                    yield end
                    return
            raise EngineError(self.failure or f"SGLang failed the request: {relay.exception()}")
        finally:
            if not relay.done():
                self._manager.abort_request(name)
                await asyncio.wait([relay])

    async def status(self) -> EngineStatus:
        if not all(map(_alive, self._schedulers)):
            self._died()
        loads = [] if self.failure else await self._manager.get_loads()
        if not loads:
            return EngineStatus()
        (load,) = loads
        return EngineStatus(
            running=load.num_running_reqs,
            queued=load.num_waiting_reqs + load.num_unreceived_reqs,
            queued_tokens=load.num_waiting_uncached_tokens + load.num_unreceived_uncached_tokens,
            kv_usage=load.token_usage,
        )

    def metrics(self) -> bytes:
        return generate_latest(_Series())

    def close(self) -> None:
        self.failure = self.failure or "the engine has been stopped"
        self._front.shutdown()
        Path(shm_path_for(self._front.port_args.instance_id)).unlink(missing_ok=True)

    async def _relay(self, job: Job, name: str, chunks: Chunks) -> None:
        """Runs until the scheduler confirms the end, also of a request that was cancelled."""
        stream = await self._front.async_generate(
            rid=name,
            input_ids=job.prompt.token_ids,
            image_data=[{"parcel": self._mm_inputs(job)}] if job.prompt.media else None,
            sampling_params=translation.parameters(
                job.sampling, self._manager.model_config.hf_eos_token_id or ()
            ),
            return_logprob=job.sampling.top_logprobs is not None,
            top_logprobs_num=job.sampling.top_logprobs,
            stream=True,
        )
        async for chunk in stream:
            self._last_progress = time.monotonic()
            self._prefilling.pop(name, None)
            chunks.put_nowait(chunk)

    def _mm_inputs(self, job: Job) -> object:
        rows = {key: self._memory.share(tensor) for key, tensor in job.embeddings.items()}
        mrope, rounded = (
            self._engine_config.dimensions.mrope,
            self._scheduler_config.round_positions,
        )
        hidden = None if job.hidden is None else self._memory.share(job.hidden)
        return multimodal_inputs.pack(job.prompt, rows, hidden, mrope=mrope, rounded=rounded)

    def _listen(self) -> None:
        """Start receiving from the scheduler, and take back the signals that this claims."""
        loop, ours = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)
        self._manager.auto_create_handle_loop()
        loop.remove_signal_handler(signal.SIGTERM)
        signal.signal(signal.SIGTERM, ours)
        loop.add_signal_handler(signal.SIGQUIT, self._died)

    def _died(self) -> None:
        if not self.failure:
            self.abandon(f"SGLang's scheduler has died{_last_words(self._scheduler_config)}")
            log.error("%s", self.failure)


class _Series:
    """The schedulers' series from their files, and the front end's from this process."""

    def collect(self) -> list[Metric]:
        families = [*REGISTRY.collect(), *MultiProcessCollector(None).collect()]  # type: ignore[no-untyped-call]
        return list(
            {each.name: each for each in families if each.name.startswith("sglang")}.values()
        )


def _start(arguments: ServerArgs, scheduler_config: SchedulerConfig) -> Frontend:
    try:
        return Frontend(server_args=arguments)
    except (ValueError, AssertionError) as error:
        raise bad_arguments("sglang", f"SGLang refuses its settings: {error}") from error
    except RuntimeError as error:
        reason = _last_words(scheduler_config) or f": {error}"
        killed = "exit code: -9" in reason
        if killed or "out of memory" in reason.lower() or "mem-fraction-static" in reason:
            raise MemoryError(f"SGLang did not start{reason}") from error
        raise StartError(StartFailure.OTHER, f"SGLang did not start{reason}") from error


def _last_words(scheduler_config: SchedulerConfig) -> str:
    """The end of the traceback that a scheduler left, if one did."""
    if not scheduler_config.last_error.exists():
        return ""
    lines = scheduler_config.last_error.read_text().splitlines()
    frames = [index for index, line in enumerate(lines) if line.startswith("  ")]
    return ": " + " ".join(lines[max(frames, default=-1) + 1 :] or lines[-1:]).strip()


def _alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
