"""LLaVA's Llama, Mistral or Qwen2, for the `transformers` engine."""

from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.common.weights.naming import LLAVA_STYLE
from omnipipe.models.llava.encoders import whole_config


class LlavaLanguageModel(TextLanguageModel):
    names = LLAVA_STYLE
    configure = staticmethod(whole_config)
