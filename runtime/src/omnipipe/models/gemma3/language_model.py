"""Gemma 3's decoder, for the `transformers` engine."""

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers.models.gemma3.modeling_gemma3 import create_masks_for_vision_model

from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.common.weights.naming import LLAVA_STYLE
from omnipipe.models.gemma3.encoders import whole_config


class Gemma3LanguageModel(TextLanguageModel):
    names = LLAVA_STYLE
    configure = staticmethod(whole_config)

    @torch.inference_mode()
    def forward_span(self, embeddings: Tensor, positions: Tensor, cache: Cache) -> Tensor:
        past, position_ids = cache.get_seq_length(), positions[:1].long()
        # transformers numbers the images, and gives -1 to every token outside one.
        images = nn.functional.pad(torch.zeros_like(position_ids), (past, 0), value=-1)
        masks = create_masks_for_vision_model(
            self.model.config, embeddings[None], None, cache, position_ids, images
        )
        hidden = self.model(
            inputs_embeds=embeddings[None],
            attention_mask=masks,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        ).last_hidden_state
        return nn.functional.linear(hidden[0, -1], self.head)


shapes = Gemma3LanguageModel.needed
