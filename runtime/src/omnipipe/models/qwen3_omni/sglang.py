"""Qwen3-Omni's thinker as SGLang's language model, without its encoders."""

from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM
from sglang.srt.models.qwen3_vl_moe import Qwen3MoeLLMModel
from transformers import PreTrainedConfig

from omnipipe.models.common.sglang_model import DeepstackSGLangModel
from omnipipe.models.common.weights.naming import Names


class _WithDeepstack(Qwen3MoeForCausalLM):  # type: ignore[misc]
    @staticmethod
    def model_cls(
        config: PreTrainedConfig, quant_config: QuantizationConfig | None, prefix: str
    ) -> Qwen3MoeLLMModel:
        return Qwen3MoeLLMModel(config=config, quant_config=quant_config, prefix=prefix)


class Qwen3OmniSGLangModel(DeepstackSGLangModel):
    names = Names(text=("thinker.model",), head=("thinker.lm_head",))
    packed_modules_mapping = Qwen3MoeForCausalLM.packed_modules_mapping

    def build(
        self, config: PreTrainedConfig, quant_config: QuantizationConfig | None
    ) -> Qwen3MoeForCausalLM:
        causal = _WithDeepstack(config.thinker_config.text_config, quant_config, "thinker")
        taps = config.thinker_config.vision_config.deepstack_visual_indexes
        causal.model.deepstack_embed_to_decoder_layer = range(len(taps))
        return causal

    @property
    def thinker(self) -> Qwen3MoeForCausalLM:
        """SGLang looks for this architecture's layers under `thinker.model`."""
        return self.language_model
