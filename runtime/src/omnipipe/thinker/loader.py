"""The steps from a thinker's settings to its loaded talker, encoders and engine."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from omnipipe.checkpoint import Checkpoint, check_unchanged, obtain, with_weights
from omnipipe.models.common.configs import Dimensions
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.interfaces import Encoders
from omnipipe.models.registry import family_of
from omnipipe.pod.adapter_list import AdapterList
from omnipipe.protocol.errors import broken_model
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import format_bytes
from omnipipe.thinker.adapters.reader import AdapterReader
from omnipipe.thinker.engines.interface import Engine, EngineConfig
from omnipipe.thinker.engines.sglang import cross_attention
from omnipipe.thinker.engines.sglang.launch import launch, prepare
from omnipipe.thinker.engines.transformers.engine import TransformersEngine
from omnipipe.thinker.hardware import check_engine, choose, size_threads
from omnipipe.thinker.memory import advice, reserve
from omnipipe.thinker.memory.estimate import Estimate, ModelSize, estimate, memory_arguments
from omnipipe.thinker.server.validation import Bounds
from omnipipe.thinker.start_phases import StartPhases, extend_deadline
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
    encoder_batch_tokens: int
    """The most embeddings in one pass of the encoders, which their reserve is sized for."""
    adapter_list: AdapterList
    adapter_reader: AdapterReader | None


def load(settings: ThinkerSettings, scratch: Path) -> LoadedModel:
    size_threads()
    phases, adapter_list = StartPhases(), AdapterList(settings)
    with phases.timed("download"):
        # What can be refused is refused before the weights, which may take an hour to download.
        config = _configure(settings, scratch)
        memory = _plan_memory(config) if config.hardware.gpus else None
        checkpoint = with_weights(settings.model, config.checkpoint, lambda *_: extend_deadline())
    config, hardware = replace(config, checkpoint=checkpoint), config.hardware
    if hardware.engine == "sglang":
        with phases.timed("engine"):
            prepare(config)  # before the encoders, some of which are SGLang's modules
    # The talker comes first: recording its CUDA graphs empties torch's reserve of memory.
    speaker = _load_talker(config, phases) if settings.speech else None
    encoders = _load_encoders(config, memory, phases)
    engine = _start_engine(config, memory, phases)  # its KV cache takes what is left
    if memory and hardware.engine == "sglang":
        reserve.cap(hardware.device)
    return LoadedModel(
        checkpoint,
        config.family.name,
        encoders,
        engine,
        _bounds(config, encoders, engine),
        config.dimensions,
        hardware.dtype,
        speaker,
        phases,
        memory.batches.encoder_tokens if memory else settings.tower_batch_tokens,
        adapter_list,
        _adapter_reader(config) if settings.serves_adapters else None,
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
    config = EngineConfig(settings, configs, family, dimensions, hardware, scratch)
    config.packed_quantisation()  # refuses a quantisation that cannot be served
    return config


def _plan_memory(config: EngineConfig) -> Estimate:
    """The estimate of `omnipipe fit`, for this GPU. Refuses a model that cannot fit."""
    hardware, model = config.hardware, ModelSize.of(config.checkpoint)
    settings = config.settings.model_copy(update={"gpus": hardware.gpus, "engine": hardware.engine})
    memory = estimate(model, settings, reserve.card_bytes(hardware.device))
    parts = (f"{part} {format_bytes(size)}" for part, size in memory.gpus[0].items())
    log.info("expecting %d tokens of KV cache, with %s", memory.kv_tokens, ", ".join(parts))
    # Whoever sets this has taken charge of the memory, and may know more than the estimate.
    if not memory_arguments(settings).mem_fraction_static:
        advice.check(model, settings, memory)
    return memory


def _load_talker(config: EngineConfig, phases: StartPhases) -> TalkerRunner | None:
    checkpoint, hardware = config.checkpoint, config.hardware
    load_talker = config.family.torch_parts().talker
    if not load_talker or not config.dimensions.speaks:
        log.warning("--speech has no effect: %s has no talker", checkpoint.name)
        return None
    with phases.step("talker", f"loading the talker on {hardware.talker_device}"):
        talker = load_talker(ModuleLoader(checkpoint, hardware.talker_device, hardware.dtype))
        if not talker.voices:
            raise broken_model(f"the talker of {checkpoint.name} has no voice")
        return TalkerRunner(talker, config.context_length)


def _load_encoders(config: EngineConfig, memory: Estimate | None, phases: StartPhases) -> Encoders:
    checkpoint, hardware = config.checkpoint, config.hardware
    with phases.step("encoders", f"loading the encoders of {checkpoint.name} on {hardware.device}"):
        loader = ModuleLoader(checkpoint, hardware.device, hardware.dtype)
        encoders = config.family.torch_parts().encoders(loader)
        if memory:
            reserve.for_encoders(encoders, memory)
    return encoders


def _start_engine(config: EngineConfig, memory: Estimate | None, phases: StartPhases) -> Engine:
    hardware, settings = config.hardware, config.settings
    if memory and hardware.engine == "sglang":
        ours = reserve.sglang_arguments(memory, hardware.device, hardware.gpus)
        arguments = {"engine_args": (*ours, *settings.engine_args)}  # the last of a kind holds
        config = replace(config, settings=settings.model_copy(update=arguments))
    doing = f"loading the language model into {hardware.engine} as {hardware.dtype_name}"
    with phases.step("engine", doing):
        engine = launch(config) if hardware.engine == "sglang" else TransformersEngine(config)
        check_unchanged(settings.model, config.checkpoint)  # these were the last weights
    return engine


def _adapter_reader(config: EngineConfig) -> AdapterReader:
    checkpoint, rank = config.checkpoint, config.settings.max_adapter_rank
    decoder = config.family.footprint(checkpoint).decoder
    return AdapterReader(checkpoint, decoder, config.hardware.dtype, rank)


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
