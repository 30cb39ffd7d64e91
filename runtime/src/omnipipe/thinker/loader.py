"""The steps from a thinker's settings to its loaded talker, encoders and engine."""

import contextlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from omnipipe.checkpoint import Checkpoint, check_unchanged, obtain, with_weights
from omnipipe.models.common.configs import Dimensions
from omnipipe.models.interfaces import Encoders
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker import gpu_memory
from omnipipe.thinker.encoder.passes import run_pass
from omnipipe.thinker.engines.interface import Engine, EngineConfig
from omnipipe.thinker.engines.sglang import cross_attention
from omnipipe.thinker.engines.sglang.launch import launch, prepare
from omnipipe.thinker.engines.transformers.engine import TransformersEngine
from omnipipe.thinker.hardware import check_engine, choose, size_threads
from omnipipe.thinker.server.validation import Bounds
from omnipipe.thinker.start_phases import StartPhases, extend_deadline
from omnipipe.thinker.start_phases import step as step
from omnipipe.thinker.talker.runner import TalkerRunner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    checkpoint: Checkpoint
    family: str
    encoders: Encoders
    engine: Engine
    bounds: Bounds
    dimensions: Dimensions
    dtype: torch.dtype
    speaker: TalkerRunner | None
    phases: StartPhases


def load(settings: ThinkerSettings, scratch: Path) -> LoadedModel:
    size_threads()
    phases = StartPhases()
    with phases.timed("download"):
        # What can be refused is refused before the weights, which may take an hour to download.
        config = _configure(settings, scratch)
        checkpoint = with_weights(settings.model, config.checkpoint, lambda *_: extend_deadline())
        config = replace(config, checkpoint=checkpoint)
    if config.hardware.engine == "sglang":
        with phases.timed("engine"):
            prepare(config)  # before the encoders, some of which are SGLang's modules
    # The talker comes first: recording its CUDA graphs empties torch's reserve of memory.
    speaker = _load_talker(config, phases) if settings.speech else None
    with _kept_free(speaker.room_bytes if speaker else 0, config):
        encoders = _load_encoders(config, phases)
        engine = _start_engine(config, phases)  # its KV cache takes the memory that is left
    if config.hardware.gpus and config.hardware.engine == "sglang":
        gpu_memory.cap(config.hardware.device)
    bounds = _bounds(config, encoders, engine)
    family, dtype = config.family.name, config.hardware.dtype
    return LoadedModel(
        checkpoint, family, encoders, engine, bounds, config.dimensions, dtype, speaker, phases
    )


def _configure(settings: ThinkerSettings, scratch: Path) -> EngineConfig:
    """Get the checkpoint's configs, and check that the model can run as the settings ask."""
    hardware = choose(settings, torch.cuda.device_count())
    configs = obtain(settings.model, weights=False)
    family = family_of(configs)
    check_engine(hardware, family, configs.name)
    dimensions = family.dimensions(configs)
    if dimensions.cross_attention:
        cross_attention.check(configs.name, hardware, settings.engine_args)
    dimensions.context(settings.model.context_length)  # refuses one longer than the model's
    hardware = hardware.for_checkpoint(dimensions.dtype)
    return EngineConfig(settings, configs, family, dimensions, hardware, scratch)


def _load_talker(config: EngineConfig, phases: StartPhases) -> TalkerRunner | None:
    checkpoint, hardware = config.checkpoint, config.hardware
    load_talker = config.family.torch_parts().talker
    if not load_talker or not config.dimensions.speaks:
        log.warning("--speech has no effect: %s has no talker", checkpoint.name)
        return None
    with phases.step("talker", f"loading the talker on {hardware.device}"):
        talker = load_talker(checkpoint, hardware.device, hardware.dtype)
        if not talker.voices:
            message = f"the talker of {checkpoint.name} has no voice"
            raise StartError(StartFailure.MODEL_BROKEN, message)
        return TalkerRunner(talker, config.context_length)


def _load_encoders(config: EngineConfig, phases: StartPhases) -> Encoders:
    checkpoint, hardware = config.checkpoint, config.hardware
    with phases.step("encoders", f"loading the encoders of {checkpoint.name} on {hardware.device}"):
        encoders = config.family.torch_parts().encoders(checkpoint, hardware.device, hardware.dtype)
        if hardware.gpus:
            reserve_memory(encoders, config.settings.tower_batch_tokens)
    return encoders


def _start_engine(config: EngineConfig, phases: StartPhases) -> Engine:
    hardware = config.hardware
    doing = f"loading the language model into {hardware.engine} as {hardware.dtype_name}"
    with phases.step("engine", doing):
        engine = launch(config) if hardware.engine == "sglang" else TransformersEngine(config)
        check_unchanged(config.settings.model, config.checkpoint)  # these were the last weights
    return engine


def _bounds(config: EngineConfig, encoders: Encoders, engine: Engine) -> Bounds:
    tokens = min(engine.capacity.request_tokens, config.context_length)
    if tokens < config.context_length:
        log.warning(
            "the KV cache holds %d tokens, so longer requests will be refused; set contextLength "
            "(--context-length) to at most that, so that media are sized to fit",
            tokens,
        )
    model, kinds = config.dimensions, frozenset(encoders.warm_up_shapes())
    return Bounds(model.vocab_size, tokens, model.mrope, kinds, model.cross_attention)


@contextlib.contextmanager
def _kept_free(nbytes: int, config: EngineConfig) -> Iterator[None]:
    """Hold memory while the encoders and the engine take theirs. torch then keeps it in reserve."""
    held = torch.empty(nbytes, dtype=torch.uint8, device=config.hardware.device)
    yield
    del held


def blank(kind: Kind, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.zeros(shape, dtype=torch.float32 if kind == "audio" else torch.uint8)


@torch.inference_mode()
def reserve_memory(encoders: Encoders, batch_tokens: int) -> None:
    """Run the encoders on the largest default picture, and on twice a full batch of each kind.

    torch keeps the GPU memory that this takes, so an engine sizes its KV cache to the rest.
    """
    # Audio comes first: its tensors are the largest, and the others can be cut from their blocks.
    for kind, shape in sorted(encoders.warm_up_shapes().items()):
        count = math.ceil(2 * batch_tokens / encoders.num_embeddings(kind, shape))
        run_pass(encoders, kind, [blank(kind, shape)] * count)
    run_pass(encoders, "image", [blank("image", encoders.largest_picture())])
