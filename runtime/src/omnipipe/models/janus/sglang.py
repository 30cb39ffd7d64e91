"""Janus's text model as SGLang's Llama, without its encoders."""

from sglang.srt.layers.quantization.base_config import QuantizationConfig
from torch import nn
from transformers import PreTrainedConfig

from omnipipe.models.common.sglang_model import SGLangModel
from omnipipe.models.janus.config import NAMES


class JanusSGLangModel(SGLangModel):
    names = NAMES

    def build(self, config: PreTrainedConfig, quant_config: QuantizationConfig | None) -> nn.Module:
        # The class's default ties the head, though the published checkpoints have their own.
        config.tie_word_embeddings = config.text_config.tie_word_embeddings
        return super().build(config, quant_config)
