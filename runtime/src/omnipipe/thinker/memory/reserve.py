"""Holds the thinker's own process and SGLang's to their shares of the first GPU."""

import logging
import math

import torch

from omnipipe.models.interfaces import Encoders
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.units import format_bytes
from omnipipe.thinker.encoder.passes import run_pass
from omnipipe.thinker.memory.estimate import (
    CONTEXT_BYTES,
    DRIVER_BYTES,
    HEADROOM_BYTES,
    NCCL_BYTES,
    SGLANG_MEDIA_BYTES,
    Estimate,
)

log = logging.getLogger(__name__)


def card_bytes(device: torch.device) -> int:
    """The card's memory as `nvidia-smi` gives it, less what other programs have taken."""
    free, _ = torch.cuda.mem_get_info(device)
    return free + CONTEXT_BYTES + DRIVER_BYTES


def blank(kind: Kind, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.zeros(shape, dtype=torch.float32 if kind == "audio" else torch.uint8)


def for_encoders(encoders: Encoders, estimate: Estimate) -> None:
    """Leave torch one block from which any pass can be cut, and run the largest passes.

    If they need more than was estimated, torch keeps that too, and the KV cache is smaller.
    """
    with encoders.stream.use():  # each stream has a reserve of its own
        torch.empty(estimate.encoder_block_bytes, dtype=torch.uint8, device=encoders.stream.device)
    for kind, shape in encoders.warm_up_shapes().items():
        count = math.ceil(estimate.batches.encoder_tokens / encoders.num_embeddings(kind, shape))
        run_pass(encoders, kind, [blank(kind, shape)] * count)
    run_pass(encoders, "image", [blank("image", estimate.picture.shape)])


def sglang_arguments(estimate: Estimate, device: torch.device, gpus: int) -> list[str]:
    """The arguments that leave the estimate's slack free. Call it once all else is loaded.

    SGLang keeps back a share of what is free, on its fullest GPU, when its process has started.
    """
    free, _ = torch.cuda.mem_get_info(device)
    free -= CONTEXT_BYTES + NCCL_BYTES * (gpus > 1)
    slack = estimate.gpus[0]["slack"] - SGLANG_MEDIA_BYTES + HEADROOM_BYTES
    chunk = estimate.batches.prefill_tokens
    return [
        f"--mem-fraction-static={1 - slack / max(free, slack + 1):.4f}",
        f"--max-running-requests={estimate.batches.requests}",
        *([f"--chunked-prefill-size={chunk}"] if chunk > 0 else []),
    ]


def cap(device: torch.device) -> None:
    """Hold this process to what torch has reserved by now, and the headroom.

    A pass that needs more then fails here. Otherwise it would take the engine's slack and keep it,
    and the engine would die at its next large batch.
    """
    _, total = torch.cuda.mem_get_info(device)
    limit = min(torch.cuda.memory_reserved(device) + HEADROOM_BYTES, total)
    torch.cuda.set_per_process_memory_fraction(limit / total, device)
    log.info("apart from the engine, the thinker may use %s of %s", format_bytes(limit), device)
