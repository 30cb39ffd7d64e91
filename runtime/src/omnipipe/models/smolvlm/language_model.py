"""SmolVLM's Llama, for the `transformers` engine."""

from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.smolvlm.config import NAMES
from omnipipe.models.smolvlm.encoders import whole_config


class SmolVLMLanguageModel(TextLanguageModel):
    names = NAMES
    configure = staticmethod(whole_config)
