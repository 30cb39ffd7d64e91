"""Qwen3-Omni's thinker as SGLang's language model, without its encoders."""

from collections.abc import Iterable
from typing import Any

from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM
from sglang.srt.models.qwen3_vl_moe import Qwen3MoeLLMModel
from torch import Tensor, nn

from omnipipe.models.common.sglang_model import logits_with_deepstack


class _WithDeepstack(Qwen3MoeForCausalLM):  # type: ignore[misc]
    @staticmethod
    def model_cls(config: Any, quant_config: Any, prefix: str) -> Qwen3MoeLLMModel:
        return Qwen3MoeLLMModel(config=config, quant_config=quant_config, prefix=prefix)


class Qwen3OmniSGLangModel(nn.Module):
    mrope = True
    packed_modules_mapping = Qwen3MoeForCausalLM.packed_modules_mapping

    def __init__(self, config: Any, quant_config: Any) -> None:
        super().__init__()
        self.config = config
        # SGLang looks for this architecture's layers under `thinker.model`.
        self.thinker = _WithDeepstack(config.thinker_config.text_config, quant_config, "thinker")
        taps = config.thinker_config.vision_config.deepstack_visual_indexes
        self.thinker.model.deepstack_embed_to_decoder_layer = range(len(taps))

    @property
    def embed_tokens(self) -> Any:
        return self.thinker.model.embed_tokens

    @property
    def decoder_layers(self) -> Any:
        return self.thinker.model.layers

    def logits(
        self,
        input_ids: Tensor,
        positions: Tensor,
        batch: ForwardBatch,
        embeddings: Tensor | None,
        deepstack: Tensor | None,
    ) -> Any:
        thinker = self.thinker
        return logits_with_deepstack(thinker, input_ids, positions, batch, embeddings, deepstack)

    def is_unused_checkpoint_weight(self, name: str) -> bool:
        return not name.startswith(("thinker.model.", "thinker.lm_head."))

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        self.thinker.load_weights(
            (name.removeprefix("thinker."), weight)
            for name, weight in weights
            if not self.is_unused_checkpoint_weight(name)
        )
