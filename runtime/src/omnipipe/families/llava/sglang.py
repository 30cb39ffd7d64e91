"""LLaVA's text model as SGLang's own, without its tower."""

from omnipipe.families.naming import LLAVA_STYLE
from omnipipe.families.sglang_decoder import TextDecoder


class Decoder(TextDecoder):
    names = LLAVA_STYLE
