"""SmolVLM's text model as SGLang's Llama, without its tower."""

from omnipipe.families.sglang_decoder import TextDecoder
from omnipipe.families.smolvlm.config import NAMES


class Decoder(TextDecoder):
    names = NAMES
