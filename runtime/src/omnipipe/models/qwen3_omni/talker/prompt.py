"""What the talker reads of a prompt: the user's latest turns, and the answer's opening."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from blake3 import blake3
from numpy.typing import NDArray

from omnipipe.models.qwen3_omni.talker.memory import PAGE_TOKENS
from omnipipe.protocol.prompt import Prompt

_HEAD = 3
"""`<|im_start|>`, the role and a newline."""
RECENT_TOKENS = 1000
"""The most that it reads of the user's turns, unless the last one alone is longer. With the
opening they fit one prefill step, so the wait for the first sound does not grow with a call."""
_RETAINED_TOKENS = 500
"""When the turns pass RECENT_TOKENS, the oldest are dropped until no more than this is left.
The next turns then keep the same prefix, and reuse its KV."""


@dataclass(frozen=True)
class TalkerPrompt:
    ids: NDArray[np.int64]
    hidden_indices: NDArray[np.int64]
    """Each token's index in the thinker's last `hidden_tokens` hidden states; -1 for text."""
    hidden_tokens: int
    codes: NDArray[np.int64]
    """The codec token that is added to each token; -1 for none."""
    positions: NDArray[np.float32]
    begun: list[int]
    """What the prompt already has of the answer."""

    def readable(self, known: int) -> int:
        """How many of its tokens need no more than the first `known` hidden states."""
        later = np.flatnonzero(self.hidden_indices >= known)
        return int(later[0]) if len(later) else len(self.ids)

    def page_keys(self, hidden: torch.Tensor) -> list[bytes]:
        """Keys for the prefix cache: for each whole page, a hash of all inputs up to its end.

        They cover what the first `hidden` states let it read, up to RECENT_TOKENS. They leave out
        the last such token, so that a prefill is never empty.
        """
        prefix, keys = blake3(), []
        tokens = min(self.readable(len(hidden)) - 1, RECENT_TOKENS)
        for stop in range(PAGE_TOKENS, tokens + 1, PAGE_TOKENS):
            page = slice(stop - PAGE_TOKENS, stop)
            for each in (self.ids, self.hidden_indices, self.codes, self.positions):
                prefix.update(each[..., page].tobytes())
            indices = self.hidden_indices[page]
            if len(rows := indices[indices >= 0]):
                prefix.update(hidden[rows[0] : rows[-1] + 1].view(torch.uint8).numpy().tobytes())
            keys.append(prefix.digest())
        return keys


def talker_prompt(prompt: Prompt, config: Any, voice: int) -> TalkerPrompt:
    """`config` is transformers' config of the whole model, and `voice` a codec token."""
    ids, talker = np.array(prompt.token_ids, np.int64), config.talker_config
    turns = np.flatnonzero(ids[:-1] == config.im_start_token_id)
    roles = ids[turns + 1]
    if not len(turns) or roles[-1] != config.assistant_token_id or turns[-1] + _HEAD > len(ids):
        raise ValueError("speech needs a chat prompt whose last turn is the assistant's")
    lengths = np.diff(turns, append=len(ids))
    kept = turns[0] + np.flatnonzero(
        np.repeat(_recent(roles == config.user_token_id, lengths), lengths)
    )
    is_medium = np.zeros(len(ids), bool)
    for medium in prompt.media:
        for span in medium.spans:
            is_medium[span.start : span.start + span.length] = True
    read = kept[is_medium[kept]]
    is_medium[: read[0] if len(read) else len(ids)] = False
    hidden_indices = np.where(is_medium, is_medium.cumsum() - 1, -1)
    answer = prompt.token_ids[turns[-1] :]
    # The answer opens with its head, and then with the voice, over text that says nothing yet.
    opening = [*answer[:_HEAD], *[config.tts_pad_token_id] * 4, config.tts_bos_token_id]
    think = (talker.codec_nothink_id, talker.codec_think_bos_id, talker.codec_think_eos_id)
    positions = _positions(prompt, kept, talker.vision_start_token_id)
    following = (positions[0, -1] + 1 if len(kept) else 0) + np.arange(len(opening), dtype="f4")
    return TalkerPrompt(
        np.append(ids[kept], opening),
        np.append(hidden_indices[kept], [-1] * len(opening)),
        int(is_medium.sum()),
        np.append(np.full(len(kept) + _HEAD, -1), [*think, voice, talker.codec_pad_id]),
        np.hstack([positions, np.tile(following, (3, 1))]),
        answer[_HEAD:],
    )


def _recent(from_user: NDArray[np.bool_], lengths: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which turns it reads: the user's, less those dropped each time they passed RECENT_TOKENS."""
    own, first, total = (lengths * from_user).tolist(), 0, 0
    for latest in np.flatnonzero(from_user).tolist():
        total += own[latest]
        if total > RECENT_TOKENS:
            while total > _RETAINED_TOKENS and first < latest:
                total, first = total - own[first], first + 1
    return from_user & (np.arange(len(own)) >= first)


def _positions(prompt: Prompt, kept: NDArray[np.int64], vision_start: int) -> NDArray[np.float32]:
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
        if prompt.token_ids[span.start - 1] == vision_start
    ]
    if (flat := np.searchsorted(kept, max(silent_ends, default=0))) < len(kept):
        positions[:, flat:] = positions[0, flat] + np.arange(len(kept) - flat)
    return positions.astype(np.float32)
