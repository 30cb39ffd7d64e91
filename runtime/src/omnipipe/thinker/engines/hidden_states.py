"""Capturing a middle layer's output at a prompt's media tokens. Like injection, it is stateless."""

from collections.abc import Iterable

import numpy as np
import torch

from omnipipe.protocol.prompt import Prompt
from omnipipe.thinker.engines.injection import Indexes, Placement, Window, overlap, spans_of
from omnipipe.thinker.errors import EngineError

Copy = tuple[Indexes, torch.Tensor]
"""Tokens of a batch, and the host memory for their hidden states."""


def spans_in_order(prompt: Prompt) -> Indexes:
    """The spans of all media, with their embeddings numbered through the prompt."""
    unordered = np.concatenate([spans_of(medium) for medium in prompt.media])
    spans: Indexes = unordered[unordered[:, 0].argsort()]
    spans[:, 2] = spans[:, 1].cumsum() - spans[:, 1]
    return spans


def first_wanted(placement: Placement) -> int:
    """The first token of the prompt that is captured. A prefix hit must end before it."""
    starts, lengths, firsts = placement.spans.T
    index = lengths.sum() - len(placement.embeddings)
    span = np.searchsorted(firsts, index, "right") - 1
    return int(starts[span] + index - firsts[span])


def wanted(windows: Iterable[Window]) -> list[Copy]:
    """What to keep of a batch that holds the windows end to end. Most batches give nothing.

    A placement's memory is for the last of its tokens, as many as it has room for.
    """
    copies, offset = [], 0
    for window in windows:
        for placement in window.placements:
            slots, indexes = overlap(placement.spans, window.start, window.length)
            indexes -= placement.spans[:, 1].sum() - len(placement.embeddings)
            if len(slots := slots[indexes >= 0]):
                stop = indexes[-1] + 1
                copies.append((slots + offset, placement.embeddings[stop - len(slots) : stop]))
        offset += window.length
    return copies


def completes(window: Window) -> bool:
    """Whether the window reaches the last token that is captured."""
    stop = window.start + window.length
    return any(each.spans[-1, 0] + each.spans[-1, 1] <= stop for each in window.placements)


def keep(hidden: torch.Tensor, copies: Iterable[Copy]) -> None:
    for slots, memory in copies:
        memory.copy_(hidden[torch.from_numpy(slots)])


def mark_unfilled(memory: torch.Tensor) -> torch.Tensor:
    memory[:, 0] = torch.nan
    return memory


def check_filled(memory: torch.Tensor) -> None:
    if missing := int(memory[:, 0].isnan().sum()):
        raise EngineError(f"the engine gave no hidden states for {missing} of {len(memory)} tokens")
