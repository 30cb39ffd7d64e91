"""SGLang's decoders with sliding windows, in which an image's tokens attend to all of that image.

SGLang has a mask for this, but only its Triton back end takes it, and that kernel still stops at
the end of each block of queries. So attention is computed again for those tokens, on any back end.
"""

from contextlib import ExitStack
from typing import Any

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from torch import Tensor, nn

from omnipipe.models.common.sglang_model import SGLangModel, Step

Image = tuple[int, int, int]
"""Indexes into a batch: the start of the prompt, and the start and stop of the image."""


class SlidingSGLangModel(SGLangModel):
    def get_attention_sliding_window_size(self) -> int:
        size: int = self.language_model.get_attention_sliding_window_size()
        return size

    def bidirectional_layers(self) -> list[nn.Module]:
        return list(self.decoder_layers)

    def logits(self, step: Step) -> LogitsProcessorOutput:
        # A step that a CUDA graph replays has no media.
        if step.embeddings is None or not (layers := self.bidirectional_layers()):
            return super().logits(step)
        images = _images(step.batch)

        def correct(layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
            _attend_again(layer, given, output, images)

        with ExitStack() as hooks:
            for layer in layers:
                attention = layer.get_submodule("self_attn.attn")
                hooks.enter_context(attention.register_forward_hook(correct))
            return super().logits(step)


def _images(batch: ForwardBatch) -> list[Image]:
    images, prompt = [], 0
    for cached, length, inputs in zip(
        batch.extend_prefix_lens_cpu, batch.extend_seq_lens_cpu, batch.mm_inputs, strict=True
    ):
        for item in inputs.mm_items if inputs else ():
            for first, last in () if item.is_audio() else item.offsets:
                if cached or last >= length:
                    raise RuntimeError("a prompt with images needs to be in one prefill step")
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
        if reach > 0:  # a sliding window limits only how far back a token sees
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
