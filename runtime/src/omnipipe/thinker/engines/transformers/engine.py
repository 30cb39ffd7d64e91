"""transformers' decoder on one thread, on which requests take turns a step at a time."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch

from omnipipe.models.common.weights import inventory
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.protocol.exchange import End, Started
from omnipipe.protocol.prompt import Prompt, Sampling
from omnipipe.thinker.engines.arguments import EngineArgumentParser
from omnipipe.thinker.engines.interface import (
    EngineCapacity,
    EngineConfig,
    EngineStatus,
    Job,
    LoraUpdate,
    Output,
)
from omnipipe.thinker.engines.transformers.lora import Lora
from omnipipe.thinker.engines.transformers.sequence import Sequence
from omnipipe.thinker.engines.warm_up import warm_up
from omnipipe.thinker.grammar.constraint import Compiler, ConstraintSpec, tokenizer_of
from omnipipe.thinker.watchdog import StepThread

_REQUESTS = 8
_PREFILL_TOKENS = 4096


@dataclass(frozen=True)
class TransformersOptions:
    chunked_prefill_size: int
    max_total_tokens: int

    @classmethod
    def parse(cls, arguments: tuple[str, ...], context_length: int) -> "TransformersOptions":
        """The names are SGLang's for the same things."""
        parser = EngineArgumentParser("transformers")
        parser.add_argument("--chunked-prefill-size", type=int, default=512)
        parser.add_argument("--max-total-tokens", type=int, default=4 * context_length)
        values = vars(parser.parse_args(arguments))
        if min(values.values()) < 1:
            parser.error("--chunked-prefill-size and --max-total-tokens must be at least 1")
        return cls(**values)


class TransformersEngine:
    failure = ""

    def __init__(self, config: EngineConfig) -> None:
        self._options = options = TransformersOptions.parse(
            config.settings.engine_args, config.context_length
        )
        self._hardware = hardware = config.hardware
        load_model = config.family.torch_parts().language_model
        assert load_model  # `check_engine` has refused a family that has none
        self._model = load_model(ModuleLoader(config.checkpoint, hardware.device, hardware.dtype))
        inventory.check_prefixes(config.checkpoint, config.family.tensor_prefixes)
        self._hidden_layer = config.dimensions.hidden_layer
        tokenizer = tokenizer_of(config.checkpoint, config.family.read_tokenizer)
        self._compiler = Compiler(tokenizer, self._model.vocab_size)
        self._thread = StepThread("engine")
        self._adapters = {"": Lora(self._model, {})}
        self._queued: deque[Sequence] = deque()
        self._running: dict[Sequence, int] = {}
        """The tokens of KV that each may grow to."""
        self._moved = asyncio.Event()
        self.capacity = EngineCapacity(
            config.settings.max_requests or _REQUESTS,
            _PREFILL_TOKENS,
            min(options.max_total_tokens, config.context_length),
        )

    @property
    def stalled_seconds(self) -> float:
        return self._thread.stalled_seconds

    def abandon(self, reason: str) -> None:
        self.failure = reason

    def allocate(self, tokens: int, width: int) -> torch.Tensor:
        return torch.empty(tokens, width, dtype=self._hardware.dtype)

    allocate_output = allocate

    def check(self, prompt: Prompt, sampling: Sampling) -> None:
        """Every field is honoured."""

    async def generate(self, job: Job) -> AsyncGenerator[Output, None]:
        chunk = self._options.chunked_prefill_size
        constraint = None
        if spec := ConstraintSpec.of(job.sampling):
            constraint = await asyncio.to_thread(self._compiler.compile, spec)
        sequence = Sequence(
            job, self._model, self._hardware.device, chunk, self._hidden_layer, constraint
        )
        step = partial(self._adapters[job.adapter].run, sequence.step)
        async with self._kv_reserved(sequence, len(job.prompt.token_ids) + job.sampling.max_tokens):
            # Each request has one step in the thread's queue, which makes it a round robin.
            while sequence.unprefilled:
                await self._thread.run(step, min(chunk, sequence.unprefilled))
            yield Started()
            for message in sequence.prompt_logprobs():
                yield message
            end = End("length")
            for generated in range(job.sampling.max_tokens):
                if generated:
                    await self._thread.run(step)
                yield sequence.last
                if sequence.last.ids[0] in job.sampling.stop_token_ids:
                    end = End("stop")
                    break
        yield end

    async def load_adapter(self, adapter: str, updates: Mapping[str, LoraUpdate]) -> None:
        self._adapters[adapter] = await self._thread.run(partial(Lora, self._model, updates))

    async def unload_adapter(self, adapter: str) -> None:
        del self._adapters[adapter]

    async def warm_up(self) -> None:
        chunk = self._options.chunked_prefill_size
        await warm_up(self, on_gpu=bool(self._hardware.gpus), step_tokens=chunk)

    async def status(self) -> EngineStatus:
        return EngineStatus(
            running=len(self._running),
            queued=len(self._queued),
            queued_tokens=sum(each.unprefilled for each in (*self._running, *self._queued)),
            kv_usage=sum(self._running.values()) / self._options.max_total_tokens,
        )

    def metrics(self) -> bytes:
        return b""

    def close(self) -> None:
        self._thread.close()

    @contextlib.asynccontextmanager
    async def _kv_reserved(self, sequence: Sequence, tokens: int) -> AsyncIterator[None]:
        """Reserves all the KV that a request may need, in order of arrival."""
        most_held = self._options.max_total_tokens - tokens
        self._queued.append(sequence)
        try:
            while self._queued[0] is not sequence or sum(self._running.values()) > most_held:
                self._moved.clear()
                await self._moved.wait()
        finally:
            self._queued.remove(sequence)
            self._moved.set()
        self._running[sequence] = tokens
        try:
            yield
        finally:
            del self._running[sequence]
            self._moved.set()
