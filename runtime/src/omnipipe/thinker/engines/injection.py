"""Injection: writing media embeddings into a batch, as a stateless function of spans and windows.

Nothing here looks at token values or remembers an earlier step, so a window may begin or end
anywhere, and may be computed twice.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from omnipipe.protocol.prompt import Medium, Prompt, Span

Indexes = NDArray[np.int64]


@dataclass(frozen=True)
class Placement:
    """One medium's embeddings, on the host, and their spans in a prompt."""

    spans: Indexes
    """(spans, 3): the start, length and first embedding of each."""
    embeddings: torch.Tensor


@dataclass(frozen=True)
class Window:
    """The part of one prompt that a step computes."""

    start: int
    length: int
    placements: Sequence[Placement]


def inject(batch: torch.Tensor, windows: Iterable[Window]) -> torch.Tensor | None:
    """Write media embeddings into `batch`, the token embeddings of the windows end to end.

    Returns the deepstack: the columns of the media embeddings beyond the hidden size. It is zero
    for other tokens, and None if no token has any.
    """
    tokens, hidden = batch.shape
    deepstack = None
    offset = 0
    for window in windows:
        for placement in window.placements:
            slots, indexes = overlap(placement.spans, window.start, window.length)
            if not len(slots):
                continue
            at = to_device(torch.from_numpy(slots + offset), batch.device)
            media = to_device(_select(placement.embeddings, indexes), batch.device).to(batch.dtype)
            batch.index_copy_(0, at, media[:, :hidden])
            if media.shape[1] > hidden:
                if deepstack is None:
                    deepstack = batch.new_zeros(tokens, media.shape[1] - hidden)
                deepstack.index_copy_(0, at, media[:, hidden:])
        offset += window.length
    return deepstack


def overlap(spans: Indexes, start: int, length: int) -> tuple[Indexes, Indexes]:
    """The tokens of a window that the spans cover, and the index of each one's embedding."""
    starts, lengths, firsts = spans.T
    begins = np.maximum(starts, start)
    counts = np.maximum(np.minimum(starts + lengths, start + length) - begins, 0)
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    slots = np.repeat(begins - start, counts) + within
    return slots, np.repeat(firsts + begins - starts, counts) + within


def spans_of(medium: Medium) -> Indexes:
    return np.array([(span.start, span.length, span.row) for span in medium.spans], np.int64)


def positions_of(prompt: Prompt) -> NDArray[np.float32]:
    """(3, tokens), also for a prompt that leaves its positions out."""
    if prompt.positions is None:
        return np.tile(np.arange(len(prompt.token_ids), dtype=np.float32), (3, 1))
    return np.frombuffer(prompt.positions, "<f4").reshape(3, -1).copy()


def ordered_spans(prompt: Prompt) -> list[tuple[Span, Medium]]:
    spans = [(span, medium) for medium in prompt.media for span in medium.spans]
    return sorted(spans, key=lambda pair: pair[0].start)


def placeholders(prompt: Prompt) -> Indexes:
    """(spans, 2): the start and the length of each run of placeholders in the token ids."""
    one_each = prompt.cross_attention_positions is not None
    runs = [(s.start, 1 if one_each else s.length) for each in prompt.media for s in each.spans]
    return np.array(runs, np.int64).reshape(-1, 2)


def _select(embeddings: torch.Tensor, indexes: Indexes) -> torch.Tensor:
    if (np.diff(indexes) == 1).all():
        return embeddings[indexes[0] : indexes[-1] + 1]
    return embeddings[torch.from_numpy(indexes)]


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    # From pageable memory, the copy would wait for all that the GPU has queued.
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
