"""Cross-attention inside SGLang, which keeps a prompt's media in the KV cache before its text."""

from collections.abc import Sequence

import numpy as np
import torch
from blake3 import blake3
from sglang.srt.managers.req_types import MultimodalDataItem, MultimodalProcessorOutput
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.multimodal.modality import Modality

from omnipipe.models.common.sglang_model import CrossAttentionStates
from omnipipe.protocol.prompt import Prompt
from omnipipe.thinker.engines import injection
from omnipipe.thinker.engines.sglang import cross_attention


def pack(prompt: Prompt) -> MultimodalProcessorOutput:
    """All the media are one item, since a prefix hit must not split them."""
    frames, positions = injection.ordered_spans(prompt), cross_attention.positions_of(prompt)
    text_positions = injection.positions_of(prompt)[:, : frames[-1][0].start + 1]
    digest = blake3(positions.tobytes() + text_positions.tobytes())
    for span, medium in frames:
        digest.update(medium.key + np.array([span.start, span.length, span.row]).tobytes())
    item = MultimodalDataItem(modality=Modality.IMAGE)
    item.set_identity(digest.digest())
    # SGLang adds one embedding to each grid, for the separator.
    item.set("grid_thw", torch.tensor([(1, 1, span.length - 1) for span, _ in frames]))
    return MultimodalProcessorOutput(
        mm_items=[item],
        vision_position_ids=torch.from_numpy(positions).round().long(),
        has_causal_image_positions=False,
    )


def count_visible_frames(batch: ForwardBatch, windows: Sequence[injection.Window]) -> None:
    """For every prefill: SGLang drops the counts after one, and a retracted request has another."""
    for inputs, window in zip(batch.mm_inputs, windows, strict=True):
        if inputs:
            counts = cross_attention.visible_frames(window.placements, window.start + window.length)
            inputs.visible_frame_counts = torch.from_numpy(counts).to(batch.seq_lens.device)


def uncached_states(
    batch: ForwardBatch, windows: Sequence[injection.Window]
) -> CrossAttentionStates | None:
    """A prompt's embeddings all enter the KV cache in the step that begins its prefill."""
    new = [index for index, cached in enumerate(batch.encoder_cached) if not cached]
    if not new:
        return None
    device = batch.seq_lens.device
    return CrossAttentionStates(
        torch.cat([cross_attention.gather(windows[index].placements, device) for index in new]),
        torch.cat([batch.mm_inputs[index].vision_position_ids for index in new], dim=1),
    )
