"""Qwen3.5's text model, for the `transformers` engine. Its cache holds the recurrent state too."""

from torch import Tensor
from transformers import Cache

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.models.qwen3_5.encoders import whole_config
from omnipipe.models.qwen3_vl.config import NAMES, STACKS


class Qwen35LanguageModel(TextLanguageModel):
    names = NAMES
    configure = staticmethod(whole_config)

    def _hidden(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        hidden: Tensor = self.model(
            inputs_embeds=embeddings[None],
            position_ids=positions[:, None],
            past_key_values=cache,
            use_cache=True,
        ).last_hidden_state
        return hidden


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Experts are stacked as transformers holds them, or apart as in a quantised checkpoint."""
    needed = Qwen35LanguageModel.needed(checkpoint)
    stored = (name for name in StoredWeights(checkpoint).headers if name.startswith(NAMES.text))
    if not any(name.endswith(STACKS) for name in stored):
        return needed
    held = Qwen35LanguageModel(ModuleLoader(checkpoint)).model
    stacks = {
        n: tuple(p.shape) for n, p in held.named_parameters(*NAMES.text) if n.endswith(STACKS)
    }
    return {name: shape for name, shape in needed.items() if ".experts." not in name} | stacks
