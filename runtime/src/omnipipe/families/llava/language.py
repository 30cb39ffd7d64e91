"""LLaVA's Llama, Mistral or Qwen2, for the embedded engine."""

from omnipipe.families.llava.towers import whole_config
from omnipipe.families.weights.decoder import TextLanguage
from omnipipe.families.weights.naming import LLAVA_STYLE


class Language(TextLanguage):
    names = LLAVA_STYLE
    configure = staticmethod(whole_config)


shapes = Language.needed
