"""Qwen3's multimodal decoders for the `transformers` engine: M-RoPE, and any deepstack."""

import torch
from torch import Tensor
from transformers import Cache

from omnipipe.models.common.language_model import TransformersDecoder


class DeepstackDecoder(TransformersDecoder):
    def _hidden(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        tokens, width = embeddings.shape
        given: dict[str, object] = {}
        if deepstack is not None:
            given["visual_pos_masks"] = embeddings.new_ones(1, tokens, dtype=torch.bool)
            given["deepstack_visual_embeds"] = deepstack.split(width, dim=1)
        return self._run(embeddings, positions[:, None], cache, **given)
