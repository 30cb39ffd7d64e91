"""SmolVLM's text model as SGLang's Llama, without its tower."""

from omnipipe.families.smolvlm.config import NAMES
from omnipipe.families.weights.sglang_decoder import TextDecoder


class Decoder(TextDecoder):
    names = NAMES
