"""DeepSeek-VL2's language model as SGLang builds it, without its encoder."""

from typing import Any

from sglang.srt.models.deepseek import DeepseekForCausalLM
from sglang.srt.models.deepseek_v2 import DeepseekV2ForCausalLM

from omnipipe.models.common.sglang_model import SGLangTextModel
from omnipipe.models.common.weights.naming import Names
from omnipipe.models.deepseek_vl2.language_model import PREFIX


class DeepseekVL2SGLangModel(SGLangTextModel):
    names = Names(text=(f"{PREFIX}model",), head=(f"{PREFIX}lm_head",))

    def build(self, config: Any, quant_config: Any) -> Any:
        text = config.language_config
        model = DeepseekV2ForCausalLM if text.use_mla else DeepseekForCausalLM
        return model(text, quant_config)
