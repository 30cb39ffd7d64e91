"""SmolVLM's Llama, for the embedded engine."""

import torch
from transformers import AutoModel

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.decoder import Decoder, load_head
from omnipipe.families.loading import load
from omnipipe.families.smolvlm.towers import whole_config

TEXT = "model.text_model"
HEAD = "lm_head"


class Language(Decoder):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        whole = whole_config(checkpoint)
        model = load(
            lambda: AutoModel.from_config(whole.text_config, trust_remote_code=False),
            checkpoint,
            TEXT,
            device,
            dtype,
        )
        super().__init__(model, load_head(model, checkpoint, HEAD, whole.tie_word_embeddings))


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    tied = whole_config(checkpoint).tie_word_embeddings
    return Language(checkpoint, "meta", torch.float32).shapes(TEXT, None if tied else HEAD)
