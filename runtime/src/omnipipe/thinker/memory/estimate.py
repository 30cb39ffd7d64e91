"""Where a thinker's GPU memory goes, and how many tokens of KV cache are left.

The first GPU holds the encoders and its share of the language model. Tensor parallelism gives
every GPU the same number of tokens, so what is left on the first decides for all.
"""

from argparse import Namespace
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.configs import Dimensions
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.adaptable import Adaptable
from omnipipe.models.common.footprint.encoder import LargestPicture
from omnipipe.models.common.weights.quantisation import quantisation_of
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import bad_settings
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import GiB, MiB
from omnipipe.thinker.engines.arguments import EngineArgumentParser
from omnipipe.thinker.memory.states import StatePool
from omnipipe.thinker.memory.weights import FP8, Weights, packing_of

LEAST_TOKENS = 4096
"""A model fits if the KV cache holds this many tokens, or all that its settings ask for."""

DRIVER_BYTES = 512 * MiB
"""What `nvidia-smi` counts in a card's total, and no process can have."""
CONTEXT_BYTES = 512 * MiB
"""A process's CUDA context and kernels, on each GPU that it uses."""
NCCL_BYTES = 512 * MiB
HEADROOM_BYTES = 512 * MiB
"""What the thinker's own process may take beyond its reserve, once the engine has started."""
ENGINE_BYTES = 1 * GiB
"""The attention workspace (384 MiB in FlashInfer), CUDA graphs and index tables."""
SGLANG_MEDIA_BYTES = 100 * MiB
"""SGLang takes this from the KV cache of every multimodal model."""
_ALLOCATOR_MARGIN = 1.25
"""torch's allocator and cuDNN's workspaces need more than the tensors of an encoder's pass."""
_CHUNK_MARGIN = 2
"""Chunks overlap, and the engine's allocator keeps blocks of every size that it has seen."""
_LOGIT_COPIES = 8
"""Sampling with penalties and top-p holds this many float32 values for each word."""
_UNCHUNKED_TOKENS = 16_384
"""The tokens of several prompts that SGLang prefills together when it may not chunk them."""

Part = Literal[
    "language_model",
    "adapters",
    "encoders",
    "encoder_reserve",
    "talker",
    "talker_reserve",
    "cuda",
    "slack",
    "states",
    "kv_cache",
]


@dataclass(frozen=True)
class Batches:
    """The limits that decide how much memory goes to activations."""

    prefill_tokens: int
    """-1 if a prompt is prefilled whole."""
    requests: int
    encoder_tokens: int


# By the least memory that a card must have. The prefill sizes are SGLang's own defaults.
_BATCHES = (
    (160 * GiB, Batches(16_384, 128, 8192)),
    (60 * GiB, Batches(8192, 128, 8192)),
    (20 * GiB, Batches(4096, 128, 4096)),
    (0, Batches(2048, 128, 2048)),
    (0, Batches(2048, 32, 1024)),
)


@dataclass(frozen=True)
class ModelSize:
    name: str
    dimensions: Dimensions
    footprint: Footprint
    stored: Weights
    """The language model as the checkpoint has it."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "ModelSize":
        family, quantisation = family_of(checkpoint), quantisation_of(checkpoint)
        dimensions, footprint = family.dimensions(checkpoint), family.footprint(checkpoint)
        packing = packing_of(quantisation.declared) if quantisation else None
        return cls(checkpoint.name, dimensions, footprint, Weights(footprint.decoder, packing))

    @property
    def chunks_prefill(self) -> bool:
        return not (self.dimensions.bidirectional or self.dimensions.cross_attention)

    @cached_property
    def unquantised(self) -> Weights:
        return Weights(self.footprint.decoder, None)

    @cached_property
    def adaptable(self) -> Adaptable:
        return Adaptable.of(self.footprint.decoder)

    @cached_property
    def in_fp8(self) -> Weights:
        return Weights(self.footprint.decoder, FP8)


@dataclass(frozen=True)
class Estimate:
    gpu_memory: int
    gpus: tuple[dict[Part, int], ...]
    """The bytes on each GPU. The talker's own, if it has one, is the last."""
    kv_tokens: int
    context_length: int
    least_tokens: int
    """The smallest KV cache that counts as fitting."""
    batches: Batches
    picture: LargestPicture
    """The largest that the encoders' reserve holds."""

    @property
    def fits(self) -> bool:
        enough = self.kv_tokens >= self.least_tokens
        return enough and all(sum(parts.values()) <= self.gpu_memory for parts in self.gpus)

    @property
    def encoder_block_bytes(self) -> int:
        """What is set aside for the encoders' passes before the engine starts."""
        return self.gpus[0]["encoder_reserve"] - HEADROOM_BYTES


def estimate(model: ModelSize, settings: ThinkerSettings, gpu_memory: int) -> Estimate:
    """Batches are as large as the card suits, unless that costs a quarter of the KV cache."""
    planner = _MemoryPlanner(model, settings, gpu_memory)
    planner.check_split()
    choices = [planner.divide(batches) for least, batches in _BATCHES if gpu_memory >= least]
    most = choices[-1]
    wanted = min(most.context_length, max(most.kv_tokens * 3 // 4, LEAST_TOKENS))
    return next((each for each in choices if each.kv_tokens >= wanted), most)


def memory_arguments(settings: ThinkerSettings) -> Namespace:
    """The engine arguments that change the estimate."""
    parser = EngineArgumentParser("sglang", allow_abbrev=False)
    for name in ("--chunked-prefill-size", "--max-running-requests", "--max-total-tokens"):
        parser.add_argument(name, type=_count)
    parser.add_argument("--max-mamba-cache-size", type=int)
    parser.add_argument("--mamba-ssm-dtype")
    parser.add_argument("--mem-fraction-static", type=float)
    parser.add_argument("--cpu-offload-gb", type=int, default=0)
    parser.add_argument("--kv-cache-dtype", default="auto")
    parser.add_argument("--quantization")
    parser.add_argument("--ep-size", "--expert-parallel-size", "--ep", type=int, default=1)
    return parser.parse_known_args(settings.engine_args)[0]


def _count(text: str) -> int:
    """SGLang takes `8k` for 8,000 and `8Ki` for 8,192."""
    units = {"k": 1000, "Ki": 1024, "M": 1000**2, "Mi": 1024**2}
    number = text.rstrip("kKMi")
    return int(float(number) * units.get(text.removeprefix(number), 1))


class _MemoryPlanner:
    def __init__(self, model: ModelSize, settings: ThinkerSettings, gpu_memory: int) -> None:
        self._model = model
        self._settings = settings
        self._gpu_memory = gpu_memory
        self._given = memory_arguments(settings)
        self._gpus = settings.gpus or 1
        self._context = model.dimensions.context(settings.model.context_length)
        self._sglang = settings.engine != "transformers"
        dtype = settings.dtype
        if dtype == "auto" and not self._sglang:
            dtype = "float32" if model.dimensions.dtype == "float32" else "bfloat16"
        self._itemsize = 4 if dtype == "float32" else 2

    def check_split(self) -> None:
        """Refuse a number of GPUs that SGLang would refuse only once it has the weights."""
        model, gpus = self._model, self._gpus
        decoder, packed = model.footprint.decoder, self._itemsize == 2
        if not decoder.splits_over(gpus):
            what = f"the {decoder.heads} attention heads"
        elif packed and self._given.ep_size == 1 and model.stored.cuts_fp8_blocks(gpus):
            what = "the blocks of FP8 weights"
        else:
            return
        counts = " or ".join(str(n) for n in range(1, 9) if model.stored.split_evenly(n))
        message = (
            f"{what} of {model.name} cannot be shared equally among {gpus} GPUs; "
            f"set thinker.gpus (--gpus) to {counts}"
        )
        raise bad_settings(message)

    def divide(self, batches: Batches) -> Estimate:
        settings, given = self._settings, self._given
        chosen = "tower_batch_tokens" in settings.model_fields_set
        batches = Batches(
            given.chunked_prefill_size or batches.prefill_tokens
            if self._model.chunks_prefill
            else -1,
            given.max_running_requests or settings.max_requests or batches.requests,
            settings.tower_batch_tokens if chosen else batches.encoder_tokens,
        )
        picture = self._largest_picture()
        rank: dict[Part, int] = {"language_model": self._weights(), "cuda": self._cuda()}
        rank |= self._adapters()
        first = rank | self._encoders(picture, batches)
        first["cuda"] += CONTEXT_BYTES * self._sglang  # the thinker's own process
        talker = self._talker()
        if not settings.speech_gpus:
            first |= talker
        left = self._gpu_memory - sum(first.values())
        free = left + first["language_model"] + first.get("adapters", 0)
        engine: dict[Part, int] = {}
        if state := self._model.footprint.decoder.state:
            pool = StatePool.of(state, given, self._gpus, self._itemsize, self._sglang)
            is_set = given.max_running_requests or settings.max_requests
            room = None if is_set else left - self._slack(batches, left, free)
            requests = pool.requests(batches.requests, room)
            batches, engine["states"] = replace(batches, requests=requests), pool.nbytes(requests)
        engine["slack"] = self._slack(batches, left, free)
        tokens = max((left - sum(engine.values())) // self._token_bytes(), 0)
        tokens = min(tokens, given.max_total_tokens or tokens)
        engine["kv_cache"] = tokens * self._token_bytes()
        gpus = [first | engine, *[rank | engine] * (self._gpus - 1)]
        if talker and settings.speech_gpus:
            gpus.append(talker | {"cuda": DRIVER_BYTES + CONTEXT_BYTES})
        context = self._context
        least = min(context, LEAST_TOKENS, given.max_total_tokens or context)
        return Estimate(self._gpu_memory, tuple(gpus), tokens, context, least, batches, picture)

    def _weights(self) -> int:
        """Only SGLang's 16-bit kernels read packed weights. Elsewhere they are dequantised."""
        model = self._model
        weights = model.stored if self._sglang and self._itemsize == 2 else model.unquantised
        if not weights.packing and "fp8" in (self._given.quantization or ""):
            weights = model.in_fp8
        offloaded: int = self._given.cpu_offload_gb * GiB
        return max(weights.on_each_gpu(self._gpus, self._itemsize) - offloaded, 0)

    def _adapters(self) -> dict[Part, int]:
        """SGLang keeps a slot of the highest rank for each adapter in a batch, and for the base."""
        settings = self._settings
        if not settings.serves_adapters:
            return {}
        slot = self._model.adaptable.values(settings.max_adapter_rank, self._gpus) * self._itemsize
        return {"adapters": slot * (settings.max_batch_adapters + self._sglang)}

    def _cuda(self) -> int:
        return DRIVER_BYTES + CONTEXT_BYTES + NCCL_BYTES * (self._gpus > 1)

    def _largest_picture(self) -> LargestPicture:
        encoders, settings = self._model.footprint.encoders, self._settings
        limits = [settings.image_max_pixels, *filter(None, [settings.video_max_pixels])]
        pictures = (encoders.largest_picture(pixels, self._context) for pixels in limits)
        return max(pictures, key=lambda picture: picture.embeddings)

    def _encoders(self, picture: LargestPicture, batches: Batches) -> dict[Part, int]:
        encoders, tokens = self._model.footprint.encoders, batches.encoder_tokens
        seeing = encoders.vision_values * max(picture.embeddings, tokens)
        peak = max(seeing, encoders.audio_values * tokens) * self._itemsize
        return {
            "encoders": encoders.parameters * self._itemsize,
            "encoder_reserve": int(peak * _ALLOCATOR_MARGIN) + HEADROOM_BYTES,
        }

    def _talker(self) -> dict[Part, int]:
        if not (self._settings.speech and (talker := self._model.footprint.talker)):
            return {}
        memory = talker(self._context, self._itemsize)
        return {"talker": memory.weights, "talker_reserve": memory.kv + memory.working}

    def _token_bytes(self) -> int:
        decoder = self._model.footprint.decoder
        itemsize = 1 if self._given.kv_cache_dtype.startswith("fp8") else self._itemsize
        return -(-decoder.kv_values * itemsize // min(self._gpus, decoder.kv_heads))

    def _slack(self, batches: Batches, left: int, free: int) -> int:
        """What the engine needs beside its weights and KV cache. `left` is for both of those."""
        if fraction := self._given.mem_fraction_static:
            asked: int = int((free + HEADROOM_BYTES) * (1 - fraction))
            return max(asked - HEADROOM_BYTES, 0) + SGLANG_MEDIA_BYTES
        decoder, dimensions = self._model.footprint.decoder, self._model.dimensions
        logits = batches.requests * dimensions.vocab_size * 4 * _LOGIT_COPIES
        fixed = ENGINE_BYTES + SGLANG_MEDIA_BYTES + logits
        # Gate, up and their product; each expert's output; residuals, attention and embeddings.
        values = 3 * decoder.active_width // self._gpus
        values += (decoder.active_experts + 20) * dimensions.hidden_size
        per_token = values * self._itemsize
        if batches.prefill_tokens > 0:
            return fixed + batches.prefill_tokens * per_token * _CHUNK_MARGIN
        # A prompt is prefilled whole, so each token of KV needs room for its activations too.
        tokens = max(left - fixed, 0) // (per_token + self._token_bytes())
        return fixed + min(tokens, max(self._context, _UNCHUNKED_TOKENS)) * per_token
