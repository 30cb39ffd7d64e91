"""Gemma 3's text model in SGLang. In every layer, an image's tokens attend to all of that image."""

from omnipipe.models.common.sglang_sliding import SlidingSGLangModel
from omnipipe.models.common.weights.naming import LLAVA_STYLE


class Gemma3SGLangModel(SlidingSGLangModel):
    names = LLAVA_STYLE
