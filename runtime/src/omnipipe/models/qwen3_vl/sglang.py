"""Qwen3-VL as SGLang has it, without its encoder."""

from collections.abc import Iterable
from copy import copy
from typing import Any

from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM
from sglang.srt.models.qwen3_vl import Qwen3VLForConditionalGeneration
from sglang.srt.models.qwen3_vl_moe import Qwen3VLMoeForConditionalGeneration
from torch import Tensor

from omnipipe.models.common.sglang_model import SGLangTextModel, logits_with_deepstack
from omnipipe.models.qwen3_vl.config import NAMES, STACKS


class Qwen3VLSGLangModel(SGLangTextModel):
    names = NAMES
    mrope = True
    packed_modules_mapping = Qwen3MoeForCausalLM.packed_modules_mapping

    def build(self, config: Any, quant_config: Any) -> Any:
        blind = copy(config)
        blind.language_model_only = True
        dense = config.model_type == "qwen3_vl"
        kind = Qwen3VLForConditionalGeneration if dense else Qwen3VLMoeForConditionalGeneration
        whole = kind(blind, quant_config)
        taps = config.vision_config.deepstack_visual_indexes
        whole.model.deepstack_embed_to_decoder_layer = range(len(taps))
        return whole

    def logits(
        self,
        input_ids: Tensor,
        positions: Tensor,
        batch: ForwardBatch,
        embeddings: Tensor | None,
        deepstack: Tensor | None,
    ) -> Any:
        whole = self.language_model
        return logits_with_deepstack(whole, input_ids, positions, batch, embeddings, deepstack)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        super().load_weights((name, self._as_published(name, each)) for name, each in weights)

    def _as_published(self, name: str, weight: Tensor) -> Tensor:
        """SGLang wants stacked experts transposed, which is not how transformers saves them."""
        if not name.endswith(STACKS):
            return weight
        hidden_axis = 2 if name.endswith("gate_up_proj") else 1
        # Square ones could be either; like transformers, take them to be untransposed.
        untransposed = weight.shape[hidden_axis] == self.config.text_config.hidden_size
        return weight.mT if untransposed else weight
