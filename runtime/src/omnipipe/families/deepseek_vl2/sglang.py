"""DeepSeek-VL2's language model as SGLang builds it, without its tower."""

from typing import Any

from sglang.srt.models.deepseek import DeepseekForCausalLM
from sglang.srt.models.deepseek_v2 import DeepseekV2ForCausalLM

from omnipipe.families.deepseek_vl2.language import PREFIX
from omnipipe.families.weights.naming import Names
from omnipipe.families.weights.sglang_decoder import TextDecoder


class Decoder(TextDecoder):
    names = Names(text=(f"{PREFIX}model",), head=(f"{PREFIX}lm_head",))

    def build(self, config: Any, quant_config: Any) -> Any:
        text = config.language_config
        model = DeepseekV2ForCausalLM if text.use_mla else DeepseekForCausalLM
        return model(text, quant_config)
