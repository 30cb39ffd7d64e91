"""DeepSeek-VL2's language model as SGLang builds it, without its encoder."""

from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.models.deepseek import DeepseekForCausalLM
from sglang.srt.models.deepseek_v2 import DeepseekV2ForCausalLM
from torch import nn
from transformers import PreTrainedConfig

from omnipipe.models.common.sglang_model import SGLangModel
from omnipipe.models.common.weights.naming import Names
from omnipipe.models.deepseek_vl2.language_model import PREFIX


class DeepseekVL2SGLangModel(SGLangModel):
    names = Names(text=(f"{PREFIX}model",), head=(f"{PREFIX}lm_head",))
    unquantised_layers = ("kv_b_proj",)  # which it splits into two plain matrices after loading

    def build(self, config: PreTrainedConfig, quant_config: QuantizationConfig | None) -> nn.Module:
        text = config.text_config = config.language_config  # where SGLang's LoRA looks for it
        model: type[nn.Module] = DeepseekV2ForCausalLM if text.use_mla else DeepseekForCausalLM
        return model(text, quant_config)
