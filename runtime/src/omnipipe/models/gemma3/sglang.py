"""Gemma 3's text model as SGLang's, in which an image's embeddings attend to the whole image.

SGLang has a mask for this, but only its Triton back end takes it, and that kernel still stops at
the end of each block of queries. So those embeddings are attended again, after any back end.
"""

from typing import Any

import torch
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from torch import Tensor, nn

from omnipipe.models.common.sglang_model import SGLangTextModel
from omnipipe.models.common.weights.naming import LLAVA_STYLE

Image = tuple[int, int, int]
"""Where in a batch its prompt starts, and where it starts and stops itself."""


class Gemma3SGLangModel(SGLangTextModel):
    names = LLAVA_STYLE

    def get_attention_sliding_window_size(self) -> int:
        size: int = self.language_model.get_attention_sliding_window_size()
        return size

    def logits(
        self,
        input_ids: Tensor,
        positions: Tensor,
        batch: ForwardBatch,
        embeddings: Tensor | None,
        deepstack: Tensor | None,
    ) -> Any:
        if embeddings is None:  # no media, as in every step that a CUDA graph replays
            return super().logits(input_ids, positions, batch, None, None)
        images = _images(batch)

        def correct(layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
            _attend_again(layer, given, output, images)

        hooks = [each.self_attn.attn.register_forward_hook(correct) for each in self.decoder_layers]
        try:
            return super().logits(input_ids, positions, batch, embeddings, None)
        finally:
            for hook in hooks:
                hook.remove()


def _images(batch: ForwardBatch) -> list[Image]:
    images, prompt = [], 0
    for cached, length, inputs in zip(
        batch.extend_prefix_lens_cpu, batch.extend_seq_lens_cpu, batch.mm_inputs, strict=True
    ):
        for item in inputs.mm_items if inputs else ():
            for first, last in item.offsets:
                if cached or last >= length:
                    raise RuntimeError("Gemma 3 needs a prompt with images in one prefill step")
                images.append((prompt, prompt + first, prompt + last + 1))
        prompt += length
    return images


def _attend_again(
    layer: Any, given: tuple[Tensor, ...], output: Tensor, images: list[Image]
) -> None:
    """`given` is the layer's queries, keys and values, and `output` its causal attention."""
    queries, keys, values, attended = (
        each.view(1, len(each), -1, layer.head_dim).transpose(1, 2) for each in (*given, output)
    )
    reach = layer.sliding_window_size
    for prompt, start, stop in images:
        first, mask = prompt, None
        if reach > 0:  # a sliding window limits only how far back an embedding sees
            first = max(prompt, start - reach)
            mask = output.new_ones(stop - start, stop - first, dtype=torch.bool)
            mask = mask.triu(start - reach - first)
        attended[:, :, start:stop] = nn.functional.scaled_dot_product_attention(
            queries[:, :, start:stop],
            keys[:, :, first:stop],
            values[:, :, first:stop],
            mask,
            scale=layer.scaling,
            enable_gqa=True,
        )
