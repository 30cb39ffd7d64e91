"""LLaVA's text model as SGLang's own, without its encoder."""

from omnipipe.models.common.sglang_model import SGLangTextModel
from omnipipe.models.common.weights.naming import LLAVA_STYLE


class LlavaSGLangModel(SGLangTextModel):
    names = LLAVA_STYLE
