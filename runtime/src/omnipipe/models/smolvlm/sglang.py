"""SmolVLM's text model as SGLang's Llama, without its encoder."""

from omnipipe.models.common.sglang_model import SGLangTextModel
from omnipipe.models.smolvlm.config import NAMES


class SmolVLMSGLangModel(SGLangTextModel):
    names = NAMES
