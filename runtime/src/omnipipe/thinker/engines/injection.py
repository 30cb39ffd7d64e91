"""Media embeddings written into a batch's token embeddings: a stateless function of spans and windows.

Nothing here looks at token values or remembers an earlier step, so a window may begin or end
anywhere, and may come again. A model with cross-attention is given the same embeddings beside the text.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from omnipipe.protocol.prompt import Medium, Prompt

Indexes = NDArray[np.int64]


@dataclass(frozen=True)
class Placement:
    """One medium's embeddings, on the host, and where they stand in a prompt."""

    spans: Indexes
    """(spans, 3): the start, length and first embedding of each."""
    embeddings: torch.Tensor


@dataclass(frozen=True)
class Window:
    """The part of one prompt that a step computes."""

    start: int
    length: int
    placements: Sequence[Placement]


def inject(embeddings: torch.Tensor, windows: Iterable[Window]) -> torch.Tensor | None:
    """Write embeddings into `embeddings`, which holds the windows end to end, and return the deepstack.

    What an embedding has beyond the hidden size is its deepstack. That is zero for the other tokens, and
    None if no token has any.
    """
    tokens, hidden = embeddings.shape
    deepstack = None
    offset = 0
    for window in windows:
        for placement in window.placements:
            slots, taken = overlap(placement.spans, window.start, window.length)
            if not len(slots):
                continue
            at = _staged(torch.from_numpy(slots + offset), embeddings.device)
            rows = _staged(_select(placement.embeddings, taken), embeddings.device).to(
                embeddings.dtype
            )
            embeddings.index_copy_(0, at, rows[:, :hidden])
            if rows.shape[1] > hidden:
                if deepstack is None:
                    deepstack = embeddings.new_zeros(tokens, rows.shape[1] - hidden)
                deepstack.index_copy_(0, at, rows[:, hidden:])
        offset += window.length
    return deepstack


def gather(placements: Iterable[Placement], device: torch.device) -> torch.Tensor:
    """One prompt's embeddings in prompt order, to stand beside its text."""
    frames = [
        (start, placement.embeddings[row : row + length])
        for placement in placements
        for start, length, row in placement.spans.tolist()
    ]
    frames.sort(key=lambda frame: frame[0])
    return torch.cat([_staged(rows, device) for _, rows in frames])


def visible_frames(placements: Iterable[Placement], tokens: int) -> Indexes:
    """For each of the first `tokens`, how many frames have a placeholder at or before it."""
    starts = np.sort(np.concatenate([placement.spans[:, 0] for placement in placements]))
    return np.searchsorted(starts, np.arange(tokens), side="right")


def overlap(spans: Indexes, start: int, length: int) -> tuple[Indexes, Indexes]:
    """The places in a window that the spans cover, and the embedding for each."""
    starts, lengths, first_rows = spans.T
    begins = np.maximum(starts, start)
    counts = np.maximum(np.minimum(starts + lengths, start + length) - begins, 0)
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    slots = np.repeat(begins - start, counts) + within
    rows = np.repeat(first_rows + begins - starts, counts) + within
    return slots, rows


def spans_of(medium: Medium) -> Indexes:
    return np.array([(span.start, span.length, span.row) for span in medium.spans], np.int64)


def positions_of(prompt: Prompt) -> NDArray[np.float32]:
    """(3, tokens), also for a prompt that leaves its positions out."""
    if prompt.positions is None:
        return np.tile(np.arange(len(prompt.token_ids), dtype=np.float32), (3, 1))
    return np.frombuffer(prompt.positions, "<f4").reshape(3, -1).copy()


def cross_attention_positions_of(prompt: Prompt) -> NDArray[np.float32]:
    """(3, embeddings), of the embeddings that stand beside the text."""
    return np.frombuffer(prompt.cross_attention_positions or b"", "<f4").reshape(3, -1).copy()


def _select(rows: torch.Tensor, taken: Indexes) -> torch.Tensor:
    if (np.diff(taken) == 1).all():
        return rows[taken[0] : taken[-1] + 1]
    return rows[torch.from_numpy(taken)]


def _staged(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    # From pageable memory, the copy would wait for all that the GPU has queued.
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
