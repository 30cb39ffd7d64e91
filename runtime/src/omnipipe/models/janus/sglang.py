"""Janus's text model as SGLang's Llama, without its encoders."""

from typing import Any

from omnipipe.models.common.sglang_model import SGLangTextModel
from omnipipe.models.janus.config import NAMES


class JanusSGLangModel(SGLangTextModel):
    names = NAMES

    def build(self, config: Any, quant_config: Any) -> Any:
        # The class's default ties the head, though the published checkpoints have their own.
        config.tie_word_embeddings = config.text_config.tie_word_embeddings
        return super().build(config, quant_config)
