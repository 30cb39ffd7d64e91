"""Qwen3.5 as SGLang has it, without its encoder."""

from copy import copy

from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.models.qwen3_5 import (
    Qwen3_5ForConditionalGeneration,
    Qwen3_5MoeForConditionalGeneration,
)
from torch import nn
from transformers import PreTrainedConfig

from omnipipe.models.common.sglang_model import DeepstackSGLangModel
from omnipipe.models.qwen3_5.config import DENSE
from omnipipe.models.qwen3_vl.config import NAMES


class Qwen35SGLangModel(DeepstackSGLangModel):
    names = NAMES
    packed_modules_mapping = Qwen3_5ForConditionalGeneration.packed_modules_mapping

    def build(self, config: PreTrainedConfig, quant_config: QuantizationConfig | None) -> nn.Module:
        text_only = copy(config)
        text_only.language_model_only = True
        dense = config.model_type == DENSE
        kind = Qwen3_5ForConditionalGeneration if dense else Qwen3_5MoeForConditionalGeneration
        causal: nn.Module = kind(text_only, quant_config)
        return causal
