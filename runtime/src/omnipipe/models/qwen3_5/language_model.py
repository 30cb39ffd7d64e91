"""Qwen3.5's text model, for the `transformers` engine. Its cache holds the recurrent state too."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.deepstack import DeepstackDecoder
from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.models.qwen3_5.encoders import whole_config
from omnipipe.models.qwen3_vl.config import NAMES, STACKS


class Qwen35LanguageModel(DeepstackDecoder, TextLanguageModel):
    names = NAMES
    configure = staticmethod(whole_config)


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
