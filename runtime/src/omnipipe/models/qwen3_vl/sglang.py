"""Qwen3-VL as SGLang has it, without its encoder."""

from copy import copy

from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM
from sglang.srt.models.qwen3_vl import Qwen3VLForConditionalGeneration
from sglang.srt.models.qwen3_vl_moe import Qwen3VLMoeForConditionalGeneration
from torch import Tensor
from transformers import PreTrainedConfig

from omnipipe.models.common.sglang_model import DeepstackSGLangModel, Weights
from omnipipe.models.common.weights.naming import STACKS
from omnipipe.models.qwen3_vl.config import NAMES


class Qwen3VLSGLangModel(DeepstackSGLangModel):
    names = NAMES
    packed_modules_mapping = Qwen3MoeForCausalLM.packed_modules_mapping

    def build(
        self, config: PreTrainedConfig, quant_config: QuantizationConfig | None
    ) -> Qwen3VLForConditionalGeneration:
        text_only = copy(config)
        text_only.language_model_only = True
        dense = config.model_type == "qwen3_vl"
        kind = Qwen3VLForConditionalGeneration if dense else Qwen3VLMoeForConditionalGeneration
        causal = kind(text_only, quant_config)
        taps = config.vision_config.deepstack_visual_indexes
        causal.model.deepstack_embed_to_decoder_layer = range(len(taps))
        return causal

    def load_causal_weights(self, weights: Weights) -> None:
        super().load_causal_weights((name, self._as_published(name, w)) for name, w in weights)

    def _as_published(self, name: str, weight: Tensor) -> Tensor:
        """SGLang wants stacked experts transposed, which is not how transformers saves them."""
        stack = name.removesuffix("_scale_inv")  # block scales have their weight's layout
        if not stack.endswith(STACKS):
            return weight
        text, (_, rows, columns) = self.config.text_config, weight.shape
        hidden, inner = text.hidden_size, text.moe_intermediate_size
        outputs, inputs = (2 * inner, hidden) if stack.endswith("gate_up_proj") else (hidden, inner)
        # Square ones could be either; like transformers, take them to be untransposed.
        if name != stack:
            return weight.mT if rows * inputs == columns * outputs else weight
        # On a CPU, SGLang pads moe_intermediate_size, so a weight is judged by hidden_size alone.
        hidden_axis = 2 if stack.endswith("gate_up_proj") else 1
        return weight.mT if weight.shape[hidden_axis] == hidden else weight
