"""SmolVLM's Llama, for the embedded engine."""

import torch
from transformers import AutoModel, SmolVLMConfig

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.decoder import Decoder, load_head
from omnipipe.families.loading import load


class Language(Decoder):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        whole = SmolVLMConfig.from_dict(checkpoint.json("config.json"))
        model = load(
            lambda: AutoModel.from_config(whole.text_config, trust_remote_code=False),
            checkpoint,
            "model.text_model",
            device,
            dtype,
        )
        super().__init__(model, load_head(model, checkpoint, "lm_head", whole.tie_word_embeddings))
