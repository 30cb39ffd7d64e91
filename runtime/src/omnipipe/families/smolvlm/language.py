"""SmolVLM's Llama, for the embedded engine."""

import torch
from transformers import AutoModel

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.decoder import Decoder, load_head
from omnipipe.families.loading import load
from omnipipe.families.smolvlm.towers import whole_config


class Language(Decoder):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        whole = whole_config(checkpoint)
        model = load(
            lambda: AutoModel.from_config(whole.text_config, trust_remote_code=False),
            checkpoint,
            "model.text_model",
            device,
            dtype,
        )
        super().__init__(model, load_head(model, checkpoint, "lm_head", whole.tie_word_embeddings))
