"""How the first GPU is shared between this process, which has the encoders, and SGLang's."""

import logging

import torch

from omnipipe.protocol.units import GiB, format_bytes

log = logging.getLogger(__name__)

SLACK_BYTES = 6 * GiB
"""Kept out of the KV cache, for the engine's activations and CUDA graphs and for the headroom."""
HEADROOM_BYTES = GiB // 2
"""What this process may take beyond its reserve, whose blocks do not fit every shape of pass."""
_SLACK_SHARE = 4
"""On a small card, the slack is at most the free memory divided by this."""


def static_fraction(device: torch.device) -> float:
    """The share of the memory now free that is for the engine's weights and KV cache."""
    free, _ = torch.cuda.mem_get_info(device)
    return round(1 - min(SLACK_BYTES / free, 1 / _SLACK_SHARE), 3)


def cap(device: torch.device) -> None:
    """Hold this process to what torch has reserved by now, and the headroom.

    A pass that needs more then fails here. Otherwise it would take the engine's slack and keep it,
    and the engine would die at its next large batch.
    """
    _, total = torch.cuda.mem_get_info(device)
    limit = min(torch.cuda.memory_reserved(device) + HEADROOM_BYTES, total)
    torch.cuda.set_per_process_memory_fraction(limit / total, device)
    log.info("beside the engine, the thinker may use %s of %s", format_bytes(limit), device)
