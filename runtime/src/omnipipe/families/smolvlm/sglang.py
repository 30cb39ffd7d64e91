"""SmolVLM's text model as SGLang's Llama, without its tower."""

from collections.abc import Iterable
from typing import Any

from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.models.llama import LlamaForCausalLM
from torch import Tensor, nn

_TEXT_MODEL = "model.text_model."


class Decoder(nn.Module):
    mrope = False

    def __init__(self, config: Any, quant_config: Any) -> None:
        super().__init__()
        self.config = config
        config.text_config.tie_word_embeddings = config.tie_word_embeddings
        self.language_model = LlamaForCausalLM(config.text_config, quant_config)

    @property
    def embed_tokens(self) -> Any:
        return self.language_model.model.embed_tokens

    @property
    def decoder_layers(self) -> Any:
        return self.language_model.model.layers

    def logits(
        self,
        input_ids: Tensor,
        positions: Tensor,
        batch: ForwardBatch,
        embeddings: Tensor | None,
        deepstack: Tensor | None,
    ) -> Any:
        return self.language_model(input_ids, positions, batch, embeddings)

    def is_unused_checkpoint_weight(self, name: str) -> bool:
        return not name.startswith((_TEXT_MODEL, "lm_head."))

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        self.language_model.load_weights(
            (name.replace(_TEXT_MODEL, "model."), weight)
            for name, weight in weights
            if not self.is_unused_checkpoint_weight(name)
        )
