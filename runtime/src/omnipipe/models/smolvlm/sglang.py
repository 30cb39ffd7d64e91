"""SmolVLM's text model as SGLang's Llama, without its encoder."""

from omnipipe.models.common.sglang_model import SGLangModel
from omnipipe.models.smolvlm.config import NAMES


class SmolVLMSGLangModel(SGLangModel):
    names = NAMES
