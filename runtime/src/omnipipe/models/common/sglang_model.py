"""A family's language model as SGLang builds it, without the encoders."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.layers.vocab_parallel_embedding import VocabParallelEmbedding
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.models.gemma3_causal import Gemma3ForCausalLM
from sglang.srt.models.llama import LlamaForCausalLM
from sglang.srt.models.qwen2 import Qwen2ForCausalLM
from torch import Tensor, nn
from transformers import PreTrainedConfig

from omnipipe.models.common.weights.naming import Names

Weights = Iterable[tuple[str, Tensor]]

# By the text config's `model_type`. SGLang's Mistral is its Llama under another name.
_MODELS: dict[str, type[nn.Module]] = {
    "llama": LlamaForCausalLM,
    "mistral": LlamaForCausalLM,
    "qwen2": Qwen2ForCausalLM,
    "gemma3_text": Gemma3ForCausalLM,
}


@dataclass(frozen=True)
class CrossAttentionStates:
    embeddings: Tensor
    positions: Tensor


@dataclass
class Step:
    """The inputs of one forward pass. The last three are set only in a prefill that has media."""

    input_ids: Tensor
    positions: Tensor
    batch: ForwardBatch
    embeddings: Tensor | None = None
    deepstack: Tensor | None = None
    cross_attention: CrossAttentionStates | None = None


class SGLangModel(nn.Module):
    """The base of each family's model. As it stands, it runs a plain decoder such as Llama."""

    names: ClassVar[Names]
    mrope: ClassVar[bool] = False
    cross_attention: ClassVar[bool] = False
    unquantised_layers: ClassVar[tuple[str, ...]] = ()
    """The endings of the names of layers whose weights SGLang must be given dequantised."""

    def __init__(self, config: PreTrainedConfig, quant_config: QuantizationConfig | None) -> None:
        nn.Module.__init__(self)  # a family's second base class would build the encoders
        self.config = config
        self.language_model: Any = self.build(config, quant_config)

    def build(self, config: PreTrainedConfig, quant_config: QuantizationConfig | None) -> nn.Module:
        """One of SGLang's causal language models."""
        text = config.text_config
        text.tie_word_embeddings = config.tie_word_embeddings
        return _MODELS[text.model_type](text, quant_config)

    @property
    def embed_tokens(self) -> VocabParallelEmbedding:
        return self.language_model.model.embed_tokens

    @property
    def decoder_layers(self) -> Sequence[nn.Module]:
        layers: Sequence[nn.Module] = self.language_model.model.layers
        return layers

    def prepare_forward_batch(self, batch: ForwardBatch) -> None:
        """SGLang calls this before it plans a step's attention."""

    def logits(self, step: Step) -> LogitsProcessorOutput:
        return self.language_model(step.input_ids, step.positions, step.batch, step.embeddings)

    def is_unused_checkpoint_weight(self, name: str) -> bool:
        """Whether this tensor belongs to another part, such as an encoder."""
        return self.names.in_causal_model(name) is None

    def load_causal_weights(self, weights: Weights) -> None:
        """`weights` have the names of a text-only checkpoint."""
        with _block_scales_renamed(self.language_model):
            self.language_model.load_weights(weights)


class DeepstackSGLangModel(SGLangModel):
    """For Qwen3's models, whose own `forward` takes no deepstack embeddings."""

    mrope = True

    def logits(self, step: Step) -> LogitsProcessorOutput:
        causal, ids, batch = self.language_model, step.input_ids, step.batch
        hidden = causal.model(
            ids, step.positions, batch, step.embeddings, input_deepstack_embeds=step.deepstack
        )
        return causal.logits_processor(ids, hidden, causal.lm_head, batch)


@contextlib.contextmanager
def _block_scales_renamed(model: nn.Module) -> Iterator[None]:
    """SGLang's Llama loads `weight_scale_inv` as `weight_scale`, a name that its layers lack."""
    layers = model.modules() if isinstance(model, LlamaForCausalLM) else ()
    renamed = [each._parameters for each in layers if "weight_scale_inv" in each._parameters]
    for parameters in renamed:
        parameters["weight_scale"] = parameters.pop("weight_scale_inv")
    yield
    for parameters in renamed:
        parameters["weight_scale_inv"] = parameters.pop("weight_scale")
