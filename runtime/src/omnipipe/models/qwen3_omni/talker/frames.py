"""From the talker's hidden state to a whole codec frame."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from omnipipe.models.qwen3_omni.talker.graphs import NUM_SLOTS
from omnipipe.models.qwen3_omni.talker.sampling import choose

# transformers' `generate` has these as constants; no config does.
_REPETITION_PENALTY = 1.05
_RESIDUAL_TOP_P = 0.8
_CONTROL_CODES = 1024

_CAUSAL = {"full_attention": None}
"""To work out the mask by itself, transformers would wait for the device."""


class FrameSampler:
    """The talker's head chooses a frame's first code, and the code predictor the others."""

    def __init__(self, talker: Any) -> None:
        self._talker = talker
        table = talker.model.codec_embedding.weight
        codes = torch.arange(len(table), device=table.device)
        control = codes >= len(table) - _CONTROL_CODES
        self._unspeakable = control & (codes != talker.config.codec_eos_token_id)
        self._used = control.new_zeros(NUM_SLOTS, len(table))
        """The first codes that each slot has chosen."""
        self.last_frame: Tensor = table.new_zeros(NUM_SLOTS, table.shape[1])
        """The embedding of each slot's last frame, which the talker reads in its next step."""

    def reset(self, slot: int) -> None:
        table = self._talker.model.codec_embedding.weight
        self.last_frame[slot] = table[self._talker.config.codec_bos_id]
        self._used[slot].zero_()

    def sample(self, hidden: Tensor, slots: Tensor, noise: Tensor) -> Tensor:
        """Frames of (batch, codebooks). A frame is all -1 if its logits are not finite."""
        logits = self._talker.codec_head(hidden).float()
        used = self._used[slots]
        penalised = torch.where(
            logits < 0, logits * _REPETITION_PENALTY, logits / _REPETITION_PENALTY
        )
        scores = torch.where(used, penalised, logits).masked_fill(self._unspeakable, -torch.inf)
        first = choose(scores, noise[:, 0])
        self._used[slots] = used.scatter_(1, first[:, None], True)
        codes, self.last_frame[slots] = self._predict(hidden, first, noise)
        return codes.masked_fill(~logits.isfinite().all(1, keepdim=True), -1)

    def _predict(self, hidden: Tensor, first: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Whole frames from their first codes, and the sum of each frame's embeddings."""
        predictor = self._talker.code_predictor
        cache = DynamicCache(config=predictor.config)
        codes, embeddings = [first], [self._talker.model.codec_embedding(first)]
        inputs = torch.stack([hidden, embeddings[0]], 1)
        for head, table in zip(predictor.lm_head, predictor.model.codec_embedding, strict=True):
            states = predictor.model(
                inputs_embeds=inputs, attention_mask=_CAUSAL, past_key_values=cache, use_cache=True
            )
            logits = head(states.last_hidden_state[:, -1])
            codes.append(choose(logits, noise[:, len(codes)], _RESIDUAL_TOP_P))
            embeddings.append(table(codes[-1]))
            inputs = embeddings[-1][:, None]
        return torch.stack(codes, 1), torch.stack(embeddings, 1).sum(1)
