"""Janus's text model as SGLang's Llama, without its towers."""

from typing import Any

from omnipipe.families.janus.config import NAMES
from omnipipe.families.weights.sglang_decoder import TextDecoder


class Decoder(TextDecoder):
    names = NAMES

    def build(self, config: Any, quant_config: Any) -> Any:
        # The class's default ties the head, though the published checkpoints have their own.
        config.tie_word_embeddings = config.text_config.tie_word_embeddings
        return super().build(config, quant_config)
