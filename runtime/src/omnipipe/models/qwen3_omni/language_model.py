"""Qwen3-Omni's thinker, for the `transformers` engine."""

from transformers import Qwen3OmniMoeThinkerConfig, Qwen3OmniMoeThinkerTextModel

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.deepstack import DeepstackDecoder
from omnipipe.models.common.language_model import load_head
from omnipipe.models.common.weights.loading import ModuleLoader

TEXT = "thinker.model"
HEAD = "thinker.lm_head"


class Qwen3OmniLanguageModel(DeepstackDecoder):
    def __init__(self, loader: ModuleLoader) -> None:
        whole = Qwen3OmniMoeThinkerConfig(**loader.checkpoint.json("config.json")["thinker_config"])
        model = loader.load(
            lambda: Qwen3OmniMoeThinkerTextModel(whole.text_config), TEXT, whole=True
        )
        super().__init__(model, load_head(model, loader, HEAD, whole.tie_word_embeddings))


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """SGLang's Qwen3-MoE never ties its head to the embeddings, so it always needs one."""
    return Qwen3OmniLanguageModel(ModuleLoader(checkpoint)).shapes(TEXT, HEAD)
