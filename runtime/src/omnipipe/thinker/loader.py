"""Loading: from settings to encoders and an engine."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from omnipipe.checkpoint import Checkpoint, obtain
from omnipipe.models.common.configs import Dimensions
from omnipipe.models.interfaces import Encoders
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker import gpu_memory
from omnipipe.thinker.engines.interface import Engine, EngineConfig
from omnipipe.thinker.engines.sglang import cross_attention
from omnipipe.thinker.engines.sglang.launch import launch, prepare
from omnipipe.thinker.engines.transformers.engine import TransformersEngine
from omnipipe.thinker.hardware import check_engine, choose, is_out_of_memory, size_threads
from omnipipe.thinker.server.validation import Bounds
from omnipipe.thinker.talker.runner import TalkerRunner

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 15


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


def load(settings: ThinkerSettings, scratch: Path) -> LoadedModel:
    size_threads()
    # What can be refused is refused before the weights, which may take an hour to download.
    hardware = choose(settings, torch.cuda.device_count())
    configs = obtain(settings.model, weights=False)
    family = family_of(configs)
    check_engine(hardware, family, configs.name)
    dimensions = family.dimensions(configs)
    if dimensions.cross_attention:
        cross_attention.check(configs.name, hardware, settings.engine_args)
    context_length = dimensions.context(settings.model.context_length)
    checkpoint = obtain(
        settings.model.model_copy(update={"model_commit": configs.commit}), weights=True
    )
    hardware = hardware.for_checkpoint(dimensions.dtype)
    engine_config = EngineConfig(settings, checkpoint, family, dimensions, hardware, scratch)
    if hardware.engine == "sglang":
        prepare(engine_config)  # before the encoders, which may be SGLang's
    # First, since recording its CUDA graphs gives back all memory that torch has in reserve.
    speaker = _load_speaker(engine_config) if settings.speech else None
    with contextlib.ExitStack() as for_speech:
        with step(f"loading the towers of {checkpoint.name} on {hardware.device}"):
            encoders = family.torch_parts().encoders(checkpoint, hardware.device, hardware.dtype)
            if hardware.gpus:
                if speaker:
                    for_speech.enter_context(kept_free(speaker.room_bytes, hardware.device))
                reserve_memory(encoders, settings.tower_batch_tokens)
        with step(f"loading the language model into {hardware.engine} as {hardware.dtype_name}"):
            engine = (
                launch(engine_config)
                if hardware.engine == "sglang"
                else TransformersEngine(engine_config)
            )
    room = min(engine.capacity.request_tokens, context_length)
    if room < context_length:
        log.warning(
            "the KV cache holds %d tokens, so longer requests will be refused; set contextLength "
            "(--context-length) to at most that, so that media are sized to fit",
            room,
        )
    if hardware.gpus and hardware.engine == "sglang":
        gpu_memory.cap(hardware.device)  # last: what is loaded after it has only the headroom
    kinds = frozenset(encoders.warm_up_shapes())
    bounds = Bounds(
        dimensions.vocab_size, room, dimensions.mrope, kinds, dimensions.cross_attention
    )
    return LoadedModel(
        checkpoint, family.name, encoders, engine, bounds, dimensions, hardware.dtype, speaker
    )


def _load_speaker(engine_config: EngineConfig) -> TalkerRunner | None:
    checkpoint, hardware = engine_config.checkpoint, engine_config.hardware
    load_talker = engine_config.family.torch_parts().talker
    if not load_talker or not engine_config.dimensions.speaks:
        log.warning("--speech has no effect: %s has no talker", checkpoint.name)
        return None
    with step(f"loading the talker on {hardware.device}"):
        talker = load_talker(checkpoint, hardware.device, hardware.dtype)
    if not talker.voices:
        raise StartError(StartFailure.MODEL_BROKEN, f"the talker of {checkpoint.name} has no voice")
    return TalkerRunner(talker, engine_config.context_length)


@contextlib.contextmanager
def kept_free(nbytes: int, device: torch.device) -> Iterator[None]:
    """Hold memory while the encoders and an engine take theirs. torch then has it in reserve."""
    held = torch.empty(nbytes, dtype=torch.uint8, device=device)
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
        pieces = math.ceil(2 * batch_tokens / encoders.num_embeddings(kind, shape))
        encoders.encode(kind, [blank(kind, shape)] * pieces)
    encoders.encode("image", [blank("image", encoders.largest_picture())])


@contextlib.contextmanager
def step(doing: str) -> Iterator[None]:
    """A step of starting: it shows that it is alive, and running out of memory is a StartError."""
    began, done = time.monotonic(), threading.Event()

    def report() -> None:
        while not done.wait(_PROGRESS_SECONDS):
            log.info("still %s (%.0f s)", doing, time.monotonic() - began)

    log.info("%s", doing)
    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    except Exception as error:
        if isinstance(error, StartError) or not is_out_of_memory(error):
            raise
        advice = "give the thinker more memory or GPUs, or use a smaller model or --dtype"
        message = f"out of memory while {doing}; {advice} ({error})"
        raise StartError(StartFailure.OUT_OF_MEMORY, message) from error
    finally:
        done.set()
