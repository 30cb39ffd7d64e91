"""LLaVA's text model as SGLang's own, without its tower."""

from omnipipe.families.weights.naming import LLAVA_STYLE
from omnipipe.families.weights.sglang_decoder import TextDecoder


class Decoder(TextDecoder):
    names = LLAVA_STYLE
