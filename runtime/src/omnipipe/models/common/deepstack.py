"""Qwen3's multimodal decoders for the `transformers` engine: M-RoPE and deepstack."""

import torch
from torch import Tensor
from transformers import Cache

from omnipipe.models.common.language_model import TransformersDecoder


class DeepstackDecoder(TransformersDecoder):
    def _hidden(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        tokens, width = embeddings.shape
        everywhere = layers = None
        if deepstack is not None:
            everywhere = torch.ones(1, tokens, dtype=torch.bool, device=embeddings.device)
            layers = deepstack.split(width, dim=1)
        hidden: Tensor = self.model(
            inputs_embeds=embeddings[None],
            position_ids=positions[:, None],
            past_key_values=cache,
            use_cache=True,
            visual_pos_masks=everywhere,
            deepstack_visual_embeds=layers,
        ).last_hidden_state
        return hidden
