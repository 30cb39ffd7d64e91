"""Gemma 4's text model in SGLang."""

from dataclasses import replace
from typing import Any

from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.models.gemma4_causal import Gemma4ForCausalLM
from torch import nn
from transformers import PreTrainedConfig

from omnipipe.models.common.sglang_model import Step
from omnipipe.models.common.sglang_sliding import SlidingSGLangModel
from omnipipe.models.gemma4.config import NAMES
from omnipipe.models.gemma4.language_model import Gemma4LanguageModel


class Gemma4SGLangModel(SlidingSGLangModel):
    names = NAMES
    packed_modules_mapping = Gemma4ForCausalLM.packed_modules_mapping

    def build(self, config: PreTrainedConfig, quant_config: QuantizationConfig | None) -> nn.Module:
        text = config.text_config
        text.tie_word_embeddings = config.tie_word_embeddings
        if config.model_type == "gemma4_unified":  # SGLang gives it the other sizes' defaults
            text.hidden_size_per_layer_input = 0
        causal: nn.Module = Gemma4ForCausalLM(text, quant_config)
        spare = Gemma4LanguageModel.spare_modules(text)
        self._spare = tuple(f"{NAMES.text[0]}.{name}." for name in spare)
        layers: Any = causal.get_submodule("model.layers")
        for layer in layers:
            if (attention := layer.self_attn).is_kv_shared_layer:
                # No keys or values are loaded for it, and a quantiser would read what is there.
                attention.k_norm.register_parameter("weight", None)
                for parameter in attention.qkv_proj.parameters():
                    parameter.data.zero_()
            if layer.router:  # its scale goes into this norm, which only on CUDA would apply it
                layer.router.norm.with_scale = True
        return causal

    def is_unused_checkpoint_weight(self, name: str) -> bool:
        return name.startswith(self._spare) or super().is_unused_checkpoint_weight(name)

    def bidirectional_layers(self) -> list[nn.Module]:
        if not self.config.text_config.use_bidirectional_attention:
            return []
        return [layer for layer in self.decoder_layers if not layer.is_full_attention]

    def logits(self, step: Step) -> LogitsProcessorOutput:
        if step.embeddings is not None:
            # Media have ids past the vocabulary. To the layers' own embeddings they are padding.
            text, ids = self.config.text_config, step.input_ids
            step = replace(step, input_ids=ids.where(ids < text.vocab_size, text.pad_token_id))
        return super().logits(step)
