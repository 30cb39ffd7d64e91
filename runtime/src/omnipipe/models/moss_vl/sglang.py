"""SGLang's MOSS-VL, without its encoder."""

from collections.abc import Iterable
from typing import Any

from sglang.srt.layers.logits_processor import LogitsProcessor
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.runner import get_is_capture_mode
from sglang.srt.models.moss_vl import MossVLForCausalLM, MossVLForConditionalGeneration
from torch import Tensor, nn

from omnipipe.models.moss_vl.language_model import HEAD, TEXT


class MossVLSGLangModel(MossVLForConditionalGeneration):  # type: ignore[misc]
    """It inherits the embeddings' places in the KV cache, the attention masks and the loading."""

    def __init__(self, config: Any, quant_config: Any) -> None:
        nn.Module.__init__(self)  # the parent's would build the encoder
        self.config = config
        self.spatial_merge_size = 1  # a parcel's grids count embeddings, not patches
        self.vision_seq_pad_multiple = 1
        self.language_model = MossVLForCausalLM(config.text_config, quant_config, TEXT.rstrip("."))
        self.logits_processor = LogitsProcessor(config.text_config)

    def logits(
        self,
        input_ids: Tensor,
        batch: ForwardBatch,
        rows: Tensor | None,
        row_positions: Tensor | None,
    ) -> Any:
        """`embeddings` are those of the batch's prompts that are not yet in the KV cache."""
        # A CUDA graph is replayed for any batch, so it must have every layer.
        attends = get_is_capture_mode() or bool(batch.encoder_lens.any())
        hidden = self.language_model(
            input_ids=input_ids,
            positions=batch.mrope_positions,
            cross_attention_states=rows,
            cross_attention_mask=None,
            full_text_row_masked_out_mask=(
                self.get_full_text_row_masked_out_mask(batch) if attends else None
            ),
            forward_batch=batch,
            skip_cross_attention=not attends,
            vision_position_ids=row_positions,
        )
        return self.logits_processor(input_ids, hidden, self.language_model.lm_head, batch)

    def is_unused_checkpoint_weight(self, name: str) -> bool:
        return not name.startswith((TEXT, HEAD))

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        super().load_weights(
            (name, weight) for name, weight in weights if not self.is_unused_checkpoint_weight(name)
        )
