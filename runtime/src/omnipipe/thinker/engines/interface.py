"""What the thinker asks of an engine."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import torch

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.configs import Dimensions
from omnipipe.models.common.footprint.adaptable import Adaptable
from omnipipe.models.common.weights.quantisation import Quantisation, quantisation_of
from omnipipe.models.family import Family
from omnipipe.protocol.exchange import End, PromptLogprobs, Started, Tokens
from omnipipe.protocol.prompt import Prompt, Sampling
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker.hardware import Hardware

Output = Started | PromptLogprobs | Tokens | End


@dataclass(frozen=True)
class EngineConfig:
    """What an engine is started with."""

    settings: ThinkerSettings
    checkpoint: Checkpoint
    family: Family
    dimensions: Dimensions
    hardware: Hardware
    scratch: Path
    """A folder that is removed at exit."""

    @property
    def context_length(self) -> int:
        return self.dimensions.context(self.settings.model.context_length)

    def adaptable(self) -> Adaptable:
        return Adaptable.of(self.family.footprint(self.checkpoint).decoder)

    def packed_quantisation(self) -> Quantisation | None:
        """None unless the decoder's weights stay quantised. Refuses what cannot be served."""
        quantisation, hardware = quantisation_of(self.checkpoint), self.hardware
        has_kernels = hardware.engine == "sglang" and hardware.gpus
        if not quantisation or not has_kernels or hardware.dtype_name == "float32":
            return None
        quantisation.check_gpu_kernels()
        return quantisation


class LoraUpdate(NamedTuple):
    """Adds `b @ a` to a matrix of the language model. The adapter's scale is part of `b`."""

    a: torch.Tensor
    b: torch.Tensor


@dataclass(frozen=True)
class Job:
    prompt: Prompt
    sampling: Sampling
    embeddings: Mapping[bytes, torch.Tensor]
    """Each medium's embeddings by its key, in memory from `Engine.allocate`."""
    hidden: torch.Tensor | None = None
    """Memory from `Engine.allocate_output`. The engine fills it with the hidden states of the
    prompt's last media tokens, as many as fit, before it yields Started."""
    adapter: str = ""
    """The id of a loaded adapter, which no other load ever has; empty for the base model."""


@dataclass(frozen=True)
class EngineCapacity:
    requests: int
    """How many requests run at once."""
    prefill_tokens: int
    """The backlog of prompt tokens that counts as a full load."""
    request_tokens: int
    """The longest prompt and answer together."""


@dataclass(frozen=True)
class EngineStatus:
    running: int = 0
    queued: int = 0
    queued_tokens: int = 0
    kv_usage: float = 0.0
    """The share of the KV cache that cannot be evicted."""


class Engine(Protocol):
    capacity: EngineCapacity

    @property
    def failure(self) -> str:
        """Why the engine will never answer again; empty while it lives."""

    @property
    def stalled_seconds(self) -> float:
        """How long it has had work and finished no step; see `watchdog.stall_seconds`."""

    def abandon(self, reason: str) -> None:
        """Set `failure`, and stop waiting for the engine to confirm that jobs have ended."""

    def allocate(self, tokens: int, width: int) -> torch.Tensor:
        """Host memory for one medium's embeddings, which reaches the model without a copy."""

    def allocate_output(self, tokens: int, width: int) -> torch.Tensor:
        """Host memory that the model can write to."""

    def check(self, prompt: Prompt, sampling: Sampling) -> None:
        """Raises PromptError, naming the field, for what this engine cannot honour."""

    def generate(self, job: Job) -> AsyncGenerator[Output, None]:
        """Started, any PromptLogprobs, any Tokens, and End; or an EngineError.

        Closing the generator cancels the job, and returns once its embeddings are out of use.
        """

    async def load_adapter(self, adapter: str, updates: Mapping[str, LoraUpdate]) -> None:
        """Jobs may then give `adapter`. Raises AdapterError unless every update can be applied."""

    async def unload_adapter(self, adapter: str) -> None:
        """Call it only when no job uses the adapter."""

    async def warm_up(self) -> None:
        """Run each kind of sampling and a long prefill once. Call it before serving."""

    async def status(self) -> EngineStatus: ...

    def metrics(self) -> bytes:
        """The engine's own series in Prometheus's text format. May block."""

    def close(self) -> None: ...
