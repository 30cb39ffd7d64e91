"""SGLang's front end, which runs in the thinker's process, without its tokenizer and processors."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from sglang.srt.entrypoints.engine import Engine
from sglang.srt.managers.load_snapshot import shm_path_for
from sglang.srt.managers.req_types import MultimodalProcessorOutput
from sglang.srt.managers.tokenizer_manager import TokenizerManager
from sglang.srt.server_args import PortArgs, ServerArgs

from omnipipe.thinker.engines.arguments import bad_arguments
from omnipipe.thinker.engines.interface import EngineCapacity, EngineStatus, Job
from omnipipe.thinker.engines.sglang.compat.frontend import sampling
from omnipipe.thinker.engines.sglang.compat.scheduler import process as scheduler
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig
from omnipipe.thinker.errors import AdapterError

log = logging.getLogger(__name__)


class Frontend:
    """Make it on the main thread with the event loop running: SGLang binds to both."""

    def __init__(self, arguments: ServerArgs, scheduler_config: SchedulerConfig) -> None:
        try:
            self._engine = _Engine(server_args=arguments)
        except (ValueError, AssertionError) as error:
            raise bad_arguments("sglang", f"SGLang refuses its settings: {error}") from error
        except RuntimeError as error:
            reason = scheduler.last_error(scheduler_config) or f": {error}"
            raise scheduler.start_error(reason) from error
        self._manager = self._engine.tokenizer_manager
        self.scheduler_pids: list[int] = self._engine.get_all_child_pids()
        self.capacity = EngineCapacity(
            self._manager.config_value("max_running_requests"),
            self._manager.config_value("max_prefill_tokens"),
            self._manager.max_req_input_len,
        )
        self.chunk_tokens: int = self._manager.config_value("chunked_prefill_size") or -1
        """Negative if prompts are prefilled whole."""

    def listen(self, on_death: Callable[[], None]) -> None:
        """Start receiving from the scheduler, and take back the signals that SGLang claims."""
        loop, ours = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)
        self._manager.auto_create_handle_loop()
        loop.remove_signal_handler(signal.SIGTERM)
        signal.signal(signal.SIGTERM, ours)
        loop.add_signal_handler(signal.SIGQUIT, on_death)

    async def generate(
        self, request_id: str, job: Job, mm_inputs: object, constraint_path: str | None
    ) -> AsyncIterator[sampling.Chunk]:
        model_stop_ids = self._manager.model_config.hf_eos_token_id or ()
        stream: AsyncIterator[sampling.Chunk] = await self._engine.async_generate(
            rid=request_id,
            input_ids=job.prompt.token_ids,
            image_data=[{"mm_inputs": mm_inputs}] if mm_inputs else None,
            sampling_params=sampling.parameters(job.sampling, model_stop_ids, constraint_path),
            stream=True,
            lora_path=job.adapter or None,  # its KV is keyed by an id that is new at each load
            **sampling.logprob_options(job.prompt, job.sampling),
        )
        return stream

    async def load_adapter(self, name: str, folder: str) -> None:
        result = await self._engine.async_load_lora_adapter(name, folder)
        if not result.success:
            raise AdapterError("Unsupported", f"SGLang cannot apply it: {result.error_message}")

    async def unload_adapter(self, name: str) -> None:
        result = await self._engine.async_unload_lora_adapter(name)
        if not result.success:
            log.error("SGLang could not unload an adapter: %s", result.error_message)

    def abort(self, request_id: str) -> None:
        self._manager.abort_request(request_id)

    async def status(self) -> EngineStatus:
        if not (loads := await self._manager.get_loads()):
            return EngineStatus()
        (load,) = loads
        return EngineStatus(
            running=load.num_running_reqs,
            queued=load.num_waiting_reqs + load.num_unreceived_reqs,
            queued_tokens=load.num_waiting_uncached_tokens + load.num_unreceived_uncached_tokens,
            kv_usage=load.token_usage,
        )

    def close(self) -> None:
        self._engine.shutdown()
        Path(shm_path_for(self._engine.port_args.instance_id)).unlink(missing_ok=True)


class _PassThrough:
    """The multimodal processor. A request's one "image" is its finished multimodal inputs."""

    prefer_tokenized_input = True

    async def process_mm_data_async(
        self, image_data: list[dict[str, MultimodalProcessorOutput]] | None, **_: Any
    ) -> MultimodalProcessorOutput | None:
        # For some models, SGLang asks about requests without media too.
        return image_data[0]["mm_inputs"] if image_data else None

    def finalize_cache_identities(self, mm_inputs: MultimodalProcessorOutput) -> None:
        """They are final already."""

    def shutdown(self) -> None:
        """It has no workers."""


class _TokensOnly(TokenizerManager):  # type: ignore[misc]
    def init_tokenizer_and_processor(self) -> None:
        # The original imports every built-in processor, and loads the checkpoint's.
        self.mm_processor = _PassThrough()
        self.tokenizer = self.processor = self.async_dynamic_batch_tokenizer = None
        self._embedding_preserve_last_token_id = None


class _Engine(Engine):  # type: ignore[misc]
    run_scheduler_process_func = staticmethod(scheduler.run)

    @staticmethod
    def init_tokenizer_manager_func(
        arguments: ServerArgs, ports: PortArgs
    ) -> tuple[_TokensOnly, None]:
        # A scheduler that fails to start sends SIGQUIT, on which SGLang would kill this process
        # before it could say why. The launch notices the failure anyway.
        signal.signal(signal.SIGQUIT, lambda *_: None)
        return _TokensOnly(arguments, ports), None

    @classmethod
    def _launch_detokenizer_subprocesses(cls, **_: Any) -> tuple[list[object], list[str]]:
        """Starts none. Without a tokenizer it would be sent nothing, and still load torch."""
        return [], []
