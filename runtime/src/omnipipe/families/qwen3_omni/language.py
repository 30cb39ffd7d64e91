"""Qwen3-Omni's thinker, for the embedded engine."""

import torch
from torch import Tensor
from transformers import Cache, Qwen3OmniMoeThinkerConfig, Qwen3OmniMoeThinkerTextModel

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.decoder import Decoder, load_head
from omnipipe.families.loading import load

TEXT = "thinker.model"
HEAD = "thinker.lm_head"


class Language(Decoder):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        whole = Qwen3OmniMoeThinkerConfig(**checkpoint.json("config.json")["thinker_config"])
        model = load(
            lambda: Qwen3OmniMoeThinkerTextModel(whole.text_config), checkpoint, TEXT, device, dtype
        )
        super().__init__(model, load_head(model, checkpoint, HEAD, whole.tie_word_embeddings))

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


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """SGLang's Qwen3-MoE never ties its head to the embeddings, so it always needs one."""
    return Language(checkpoint, "meta", torch.float32).shapes(TEXT, HEAD)
