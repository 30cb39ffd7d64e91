"""What would make a model fit. Each suggestion has been put through the estimate."""

import bisect
from collections.abc import Iterator
from dataclasses import replace

from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import GiB, format_bytes
from omnipipe.thinker.memory.estimate import Estimate, ModelSize, estimate
from omnipipe.thinker.memory.weights import FP8, INT4, Weights

_SMALL_PICTURE = 1024 * 1024
_LARGEST_GPU_GIB = 4096

Change = tuple[str, ModelSize, ThinkerSettings]


def alternatives(model: ModelSize, settings: ThinkerSettings, gpu_memory: int) -> list[str]:
    """Changes that fit and give more tokens than now, each with how many."""
    now = estimate(model, settings, gpu_memory)
    tokens_now = now.kv_tokens if now.fits else 0
    smaller = f"media.options.imageMaxPixels: {_SMALL_PICTURE}"
    found: list[str] = []
    for group in ([("", model, settings)], *_changes(model, settings)):
        # The first change of a group that helps, with smaller pictures only if it needs them.
        attempts = (
            (" with ".join(filter(None, words)), estimate(changed, each, gpu_memory))
            for name, changed, given in group
            for words, each in (
                ((name,), given),
                ((name, smaller), given.model_copy(update={"image_max_pixels": _SMALL_PICTURE})),
            )
        )
        for name, result in attempts:
            if result.fits and result.kv_tokens > tokens_now:
                found.append(f"{name} ({result.kv_tokens:,} tokens)")
                break

    def holds_the_context(gib: int) -> bool:
        result = estimate(model, settings, gib * GiB)
        return result.fits and result.kv_tokens >= result.context_length

    gib = bisect.bisect(range(_LARGEST_GPU_GIB), False, gpu_memory // GiB, key=holds_the_context)
    if gib >= _LARGEST_GPU_GIB:  # no card is enough when --max-total-tokens is the limit
        return [*found, "a larger --max-total-tokens, or none"]
    return [*found, f"GPUs of {gib} GiB (the whole context)"]


def check(model: ModelSize, settings: ThinkerSettings, result: Estimate) -> None:
    if result.fits:
        return
    needed = max(sum(parts.values()) - parts.get("kv_cache", 0) for parts in result.gpus)
    least = result.least_tokens
    message = (
        f"{model.name} does not fit {settings.gpus} × {format_bytes(result.gpu_memory)}: it needs "
        f"{format_bytes(needed)} on one GPU, and a KV cache of {least:,} tokens besides. "
        f"What would fit: {'; '.join(alternatives(model, settings, result.gpu_memory))}"
    )
    raise StartError(StartFailure.MODEL_TOO_LARGE, message)


def _changes(model: ModelSize, settings: ThinkerSettings) -> Iterator[list[Change]]:
    """Groups of changes, each from the least drastic to the most."""

    def change(name: str, **update: object) -> Change:
        return name, model, settings.model_copy(update=update)

    if settings.speech and model.footprint.talker and not settings.speech_gpus:
        yield [change("thinker.speechGpus: 1", speech_gpus=1)]
    if model.footprint.decoder.state and settings.max_requests:
        yield [change("no --max-requests", max_requests=None)]
    if settings.dtype == "float32":
        yield [change("--dtype=bfloat16", dtype="bfloat16")]
    if settings.engine == "transformers":
        return
    counts = (n for n in (2, 4, 8) if n > (settings.gpus or 1) and model.stored.split_evenly(n))
    yield [change(f"thinker.gpus: {count}", gpus=count) for count in counts]
    formats = (("an FP8 checkpoint", FP8), ("a 4-bit checkpoint", INT4))
    candidates = ((name, Weights(model.footprint.decoder, packing)) for name, packing in formats)
    yield [
        (name, replace(model, stored=weights), settings)
        for name, weights in candidates
        if str(weights.packing) != str(model.stored.packing)
        and weights.split_evenly(settings.gpus or 1)
    ]
