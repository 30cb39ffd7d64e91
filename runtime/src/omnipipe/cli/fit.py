"""`omnipipe fit`: whether a model fits some GPUs, and where their memory goes."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from omnipipe.cli.options import settings_from, with_flags
from omnipipe.cli.terminal import printable
from omnipipe.protocol.errors import bad_settings
from omnipipe.protocol.extras import needing
from omnipipe.protocol.flags import flag
from omnipipe.protocol.settings import ServerSettings, Settings, ThinkerSettings
from omnipipe.protocol.units import Bytes, GiB, format_bytes

if TYPE_CHECKING:
    from omnipipe.thinker.memory.estimate import Estimate, Part

_UNRELATED = (
    *(name for name in ServerSettings.model_fields if not name.startswith("adapters")),
    *("port", "embedding_cache_bytes", "gpus"),
)
_LABELS: dict[Part, str] = {
    "language_model": "language model",
    "adapters": "LoRA adapters",
    "encoders": "encoders",
    "encoder_reserve": "encoders' activations",
    "talker": "talker and vocoder",
    "talker_reserve": "talker's KV and activations",
    "cuda": "driver and CUDA contexts",
    "slack": "engine's activations and graphs",
    "states": "linear attention's states",
    "kv_cache": "KV cache",
}


class _Card(Settings):
    gpu_memory: Bytes


@with_flags(ThinkerSettings, without=_UNRELATED)
def fit(
    gpu_memory: Annotated[
        str, typer.Option(metavar="SIZE", help="Each GPU's total in nvidia-smi, such as 80Gi.")
    ],
    gpus: Annotated[int, typer.Option(min=1, help="GPUs in tensor parallelism.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    **values: object,
) -> None:
    """Estimate whether a model fits, and how much KV cache is left. Needs no GPU or weights."""
    settings = settings_from(ThinkerSettings, values | {"gpus": gpus})
    card = settings_from(_Card, {"gpu_memory": gpu_memory}).gpu_memory
    if card < GiB:
        message = f"--gpu-memory is {format_bytes(card)}; give it with a unit, such as 80Gi"
        raise bad_settings(message)
    if settings.speech_gpus and not settings.speech:
        raise bad_settings("--speech-gpus needs --speech")
    limits = {"max_adapter_rank", "max_batch_adapters"} & settings.model_fields_set
    if limits and not settings.serves_adapters:
        raise bad_settings(f"{flag(min(limits))} needs --adapters or --adapters-file")
    if gpus > 1 and settings.engine == "transformers":
        raise bad_settings(f"--gpus={gpus} needs --engine=sglang")
    with needing("runtime"):
        from omnipipe.checkpoint import obtain
        from omnipipe.models.common.footprint.encoder import has_processor_config
        from omnipipe.thinker.memory.advice import alternatives
        from omnipipe.thinker.memory.estimate import ModelSize, estimate

    model = ModelSize.of(checkpoint := obtain(settings.model, weights=False))
    result = estimate(model, settings, card)
    whole = result.fits and result.kv_tokens >= result.context_length
    advice = [] if whole else alternatives(model, settings, card)
    if settings.speech and not model.footprint.talker:
        typer.echo(f"--speech has no effect: {printable(model.name)} has no talker", err=True)
    if not (has_processor_config(checkpoint) or settings.image_max_pixels):
        typer.echo("no preprocessor_config.json: assuming the published picture limit", err=True)
    if not model.stored.split_evenly(gpus):
        typer.echo(f"{gpus} GPUs cut through quantised blocks, which SGLang may refuse", err=True)
    if as_json:
        print(json.dumps(_report(model.name, result, advice), indent=2))
    else:
        print(describe(printable(model.name), result, advice))


def _report(name: str, result: Estimate, advice: list[str]) -> dict[str, object]:
    return {
        "model": name,
        "fits": result.fits,
        "kv_tokens": result.kv_tokens,
        "context_length": result.context_length,
        "gpu_memory": result.gpu_memory,
        "parts": result.gpus[0],
        "gpus": result.gpus,
        "batches": asdict(result.batches),
        "alternatives": advice,
    }


def describe(name: str, result: Estimate, advice: list[str]) -> str:
    def row(label: str, sizes: list[int | None]) -> str:
        cells = ("-" if size is None else f"{size / GiB:.2f}" for size in sizes)
        return f"{label:32}" + "".join(f"{cell:>9}" for cell in cells)

    gpus, batches = result.gpus, result.batches
    prefill = (
        f"{batches.prefill_tokens:,} tokens" if batches.prefill_tokens > 0 else "whole prompts"
    )
    lines = [f"{name} on {len(gpus)} × {format_bytes(result.gpu_memory)}", ""]
    lines.append(f"{'GiB':32}" + "".join(f"{f'GPU {n}':>9}" for n in range(len(gpus))))
    for part, label in _LABELS.items():
        if any(part in parts for parts in gpus):
            lines.append(row(label, [parts.get(part) for parts in gpus]))
    lines.append(row("left", [result.gpu_memory - sum(parts.values()) for parts in gpus]))
    lines += [
        "",
        f"It {'fits' if result.fits else 'does not fit'}: {result.kv_tokens:,} tokens of KV cache, "
        f"for a context of {result.context_length:,}.",
        f"Batches: {batches.requests} requests, {prefill} in a prefill, "
        f"{batches.encoder_tokens:,} tokens in an encoder's pass.",
    ]
    if advice:
        if result.fits:
            lines.append(f"Set --context-length to at most {result.kv_tokens}, or get more with:")
        else:
            lines.append("What would fit:")
        lines += [f"- {each}" for each in advice]
    return "\n".join(lines)
