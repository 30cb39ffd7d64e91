"""SGLang's MOSS-VL, without its encoder."""

from sglang.srt.layers.logits_processor import LogitsProcessor, LogitsProcessorOutput
from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.runner import get_is_capture_mode
from sglang.srt.models.moss_vl import MossVLForCausalLM, MossVLForConditionalGeneration
from transformers import PreTrainedConfig

from omnipipe.models.common.sglang_model import SGLangModel, Step, Weights
from omnipipe.models.common.weights.naming import Names


class MossVLSGLangModel(SGLangModel, MossVLForConditionalGeneration):  # type: ignore[misc]
    """SGLang's class lays the media out in the KV cache, makes the masks and loads the weights."""

    names = Names(text=("model.language_model",))
    mrope = cross_attention = True
    spatial_merge_size = 1  # the grids that SGLang is given count embeddings, not patches
    vision_seq_pad_multiple = 1

    def build(
        self, config: PreTrainedConfig, quant_config: QuantizationConfig | None
    ) -> MossVLForCausalLM:
        self.logits_processor = LogitsProcessor(config.text_config)
        return MossVLForCausalLM(config.text_config, quant_config, "model.language_model")

    def prepare_forward_batch(self, batch: ForwardBatch) -> None:
        MossVLForConditionalGeneration.prepare_forward_batch(self, batch)

    def logits(self, step: Step) -> LogitsProcessorOutput:
        batch, states = step.batch, step.cross_attention
        # A CUDA graph is replayed for any batch, so it must have every layer.
        attends = get_is_capture_mode() or bool(batch.encoder_lens.any())
        hidden = self.language_model(
            input_ids=step.input_ids,
            positions=step.positions,
            cross_attention_states=states and states.embeddings,
            cross_attention_mask=None,
            full_text_row_masked_out_mask=(
                MossVLForConditionalGeneration.get_full_text_row_masked_out_mask(self, batch)
                if attends
                else None
            ),
            forward_batch=batch,
            skip_cross_attention=not attends,
            vision_position_ids=states and states.positions,
        )
        return self.logits_processor(step.input_ids, hidden, self.language_model.lm_head, batch)

    def load_causal_weights(self, weights: Weights) -> None:
        named = ((f"language_model.{name}", weight) for name, weight in weights)
        MossVLForConditionalGeneration.load_weights(self, named)
