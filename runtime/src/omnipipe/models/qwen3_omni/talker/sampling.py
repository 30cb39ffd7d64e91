"""Sampling codes on the device, from noise that is drawn on the host."""

import torch
from torch import Tensor

TOP_K = 50


def gumbel(codebooks: int, generator: torch.Generator) -> Tensor:
    """One frame's noise. Each utterance has its own generator, so a seed holds in any batch."""
    return -torch.empty(codebooks, TOP_K).exponential_(generator=generator).log()


def choose(logits: Tensor, noise: Tensor, top_p: float | None = None) -> Tensor:
    """Sample one of the likeliest codes of each row, without waiting for the device.

    Noise scaled by T samples at temperature T, so zero noise is greedy.
    """
    scores, codes = logits.float().topk(TOP_K)
    if top_p is not None:
        shares = scores.softmax(-1)
        scores = scores.masked_fill(shares.cumsum(-1) - shares >= top_p, -torch.inf)
    return codes.gather(1, (scores + noise).argmax(-1, keepdim=True))[:, 0]
