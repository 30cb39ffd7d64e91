"""LLaVA's text model as SGLang's own, without its encoder."""

from omnipipe.models.common.sglang_model import SGLangModel
from omnipipe.models.common.weights.naming import LLAVA_STYLE


class LlavaSGLangModel(SGLangModel):
    names = LLAVA_STYLE
