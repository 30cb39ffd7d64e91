"""One of SGLang's text-only language models, filled from a multimodal checkpoint."""

from collections.abc import Iterable
from typing import Any, ClassVar

from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.models.gemma3_causal import Gemma3ForCausalLM
from sglang.srt.models.llama import LlamaForCausalLM
from sglang.srt.models.qwen2 import Qwen2ForCausalLM
from torch import Tensor, nn

from omnipipe.models.common.weights.naming import Names

# By the text config's `model_type`. SGLang's Mistral is its Llama under another name.
_MODELS = {
    "llama": LlamaForCausalLM,
    "mistral": LlamaForCausalLM,
    "qwen2": Qwen2ForCausalLM,
    "gemma3_text": Gemma3ForCausalLM,
}


def logits_with_deepstack(
    whole: Any,
    input_ids: Tensor,
    positions: Tensor,
    batch: ForwardBatch,
    embeddings: Tensor | None,
    deepstack: Tensor | None,
) -> Any:
    """For Qwen3's models, whose own `forward` takes no deepstack embeddings."""
    hidden = whole.model(input_ids, positions, batch, embeddings, input_deepstack_embeds=deepstack)
    return whole.logits_processor(input_ids, hidden, whole.lm_head, batch)


class SGLangTextModel(nn.Module):
    """For models with one-axis positions and no deepstack. A family's subclass gives `names`."""

    names: ClassVar[Names]
    mrope = False

    def __init__(self, config: Any, quant_config: Any) -> None:
        super().__init__()
        self.config = config
        self.language_model = self.build(config, quant_config)

    def build(self, config: Any, quant_config: Any) -> Any:
        text = config.text_config
        text.tie_word_embeddings = config.tie_word_embeddings
        return _MODELS[text.model_type](text, quant_config)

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
        return self.names.in_causal_model(name) is None

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        renamed = ((self.names.in_causal_model(name), weight) for name, weight in weights)
        self.language_model.load_weights((name, weight) for name, weight in renamed if name)
