"""Qwen3.5's text model, for the `transformers` engine. Its cache holds the recurrent state too."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.deepstack import DeepstackDecoder
from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.common.weights.naming import STACKS
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.models.qwen3_5.encoders import whole_config
from omnipipe.models.qwen3_vl.config import NAMES


class Qwen35LanguageModel(DeepstackDecoder, TextLanguageModel):
    names = NAMES
    configure = staticmethod(whole_config)


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Experts are stacked as transformers holds them, or apart as in a quantised checkpoint."""
    stored = (name for name in StoredWeights(checkpoint).headers if name.startswith(NAMES.text))
    if any(name.endswith(STACKS) for name in stored):
        return Qwen35LanguageModel.needed_with_stacks(checkpoint)
    return Qwen35LanguageModel.needed(checkpoint)
