"""What the talker reads of a prompt: the user's turns, and the head of the assistant's."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omnipipe.protocol.prompt import Prompt

_HEAD = 3
"""`<|im_start|>`, the role and a newline."""


@dataclass(frozen=True)
class MarkerTokens:
    turn: int
    user: int
    assistant: int
    vision_start: int


@dataclass(frozen=True)
class TalkerPrompt:
    ids: NDArray[np.int64]
    """The tokens of the user's turns."""
    hidden_indices: NDArray[np.int64]
    """For each of them, its index in the thinker's hidden states; -1 for text."""
    positions: NDArray[np.float32]
    head: list[int]
    begun: list[int]
    """What the prompt already has of the answer."""


def talker_prompt(prompt: Prompt, markers: MarkerTokens) -> TalkerPrompt:
    ids = np.array(prompt.token_ids, np.int64)
    turns = np.flatnonzero(ids[:-1] == markers.turn)
    if not len(turns) or ids[turns[-1] + 1] != markers.assistant or turns[-1] + _HEAD > len(ids):
        raise ValueError("speech needs a chat prompt whose last turn is the assistant's")
    from_user = np.zeros(len(ids), bool)
    from_user[turns[0] :] = np.repeat(
        ids[turns + 1] == markers.user, np.diff(turns, append=len(ids))
    )
    kept = np.flatnonzero(from_user)
    is_medium = np.zeros(len(ids), bool)
    for medium in prompt.media:
        for span in medium.spans:
            is_medium[span.start : span.start + span.length] = True
    hidden_indices = np.where(is_medium, is_medium.cumsum() - 1, -1)
    answer = prompt.token_ids[turns[-1] :]
    positions = _positions(prompt, kept, markers)
    return TalkerPrompt(ids[kept], hidden_indices[kept], positions, answer[:_HEAD], answer[_HEAD:])


def _positions(
    prompt: Prompt, kept: NDArray[np.int64], markers: MarkerTokens
) -> NDArray[np.float32]:
    """The thinker's positions, without the gaps that the other turns leave."""
    if prompt.positions is None or not len(kept):
        return np.tile(np.arange(len(kept), dtype=np.float32), (3, 1))
    positions = np.frombuffer(prompt.positions, "<f4").reshape(3, -1)[:, kept].astype(np.float64)
    gaps = np.where(np.diff(kept) > 1, np.diff(positions[0]) - 1, 0)
    positions -= positions[0, 0] + np.concatenate([[0], gaps.cumsum()])
    # transformers does not tell its talker that a video has sound, which then counts as text
    # unless a silent picture follows.
    silent_ends = [
        span.start + span.length
        for medium in prompt.media
        for span in medium.spans
        if prompt.token_ids[span.start - 1] == markers.vision_start
    ]
    if (flat := np.searchsorted(kept, max(silent_ends, default=0))) < len(kept):
        positions[:, flat:] = positions[0, flat] + np.arange(len(kept) - flat)
    return positions.astype(np.float32)
