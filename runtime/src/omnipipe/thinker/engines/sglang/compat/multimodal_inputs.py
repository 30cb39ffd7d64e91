"""A prompt's media as SGLang carries them from the thinker to the runner."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from blake3 import blake3
from numpy.typing import NDArray
from sglang.srt.managers.req_types import (
    MultimodalDataItem,
    MultimodalInputs,
    MultimodalProcessorOutput,
)
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.multimodal.modality import Modality

from omnipipe.protocol.prompt import Medium, Prompt, Span
from omnipipe.thinker.engines import hidden_states
from omnipipe.thinker.engines.injection import (
    Placement,
    Window,
    ordered_spans,
    positions_of,
    spans_of,
)
from omnipipe.thinker.engines.sglang.compat import cross_attention, rotary
from omnipipe.thinker.engines.sglang.shared_embeddings import SharedEmbeddings

INJECTED = "omnipipe_placements"
CAPTURED = "omnipipe_hidden_states"


@dataclass(frozen=True)
class MediaRun:
    """Media tokens with no text between them. The prefix cache knows them by one identity.

    With an item for each medium, a video interleaved with its sound would lose every partial hit.
    """

    spans: list[tuple[Span, Medium]]

    @property
    def start(self) -> int:
        return self.spans[0][0].start

    @property
    def stop(self) -> int:
        return self.spans[-1][0].start + self.spans[-1][0].length

    def identity(self, positions: NDArray[np.float32]) -> bytes:
        """Covers all that the run's KV depends on, other than the tokens before it."""
        digest = blake3(positions[:, self.start : self.stop].tobytes())
        for span, medium in self.spans:
            digest.update(medium.key + span.row.to_bytes(4) + span.length.to_bytes(4))
        return digest.digest()


def pack(
    prompt: Prompt,
    embeddings: Mapping[bytes, SharedEmbeddings],
    hidden: SharedEmbeddings | None,
    *,
    mrope: bool,
    rounded: bool,
) -> MultimodalProcessorOutput:
    positions = positions_of(prompt)
    if prompt.cross_attention_positions is None:
        mm_inputs = _pack_runs(prompt, positions)
    else:
        mm_inputs = cross_attention.pack(prompt)
    first = mm_inputs.mm_items[0]
    first.set(INJECTED, [(spans_of(medium), embeddings[medium.key]) for medium in prompt.media])
    first.set(CAPTURED, [(hidden_states.spans_in_order(prompt), hidden)] if hidden else [])
    if mrope:
        mm_inputs.mrope_positions, mm_inputs.mrope_position_delta = _positions(
            positions.round() if rounded else positions
        )
    return mm_inputs


def placements(inputs: MultimodalInputs | None, field: str) -> list[Placement]:
    """A request's INJECTED or CAPTURED tensors."""
    packed = inputs.mm_items[0].model_specific_data[field] if inputs else ()
    return [Placement(at, each.tensor) for at, each in packed]


def windows(batch: ForwardBatch, field: str) -> list[Window]:
    """What a prefill step computes of each prompt, with its INJECTED or CAPTURED tensors."""
    found = []
    for prefix, length, inputs in zip(
        batch.extend_prefix_lens_cpu, batch.extend_seq_lens_cpu, batch.mm_inputs, strict=True
    ):
        found.append(Window(prefix, length, placements(inputs, field)))
    return found


def runs(prompt: Prompt) -> Iterator[MediaRun]:
    first, *rest = ordered_spans(prompt)
    run = MediaRun([first])
    for span, medium in rest:
        if span.start != run.stop:
            yield run
            run = MediaRun([])
        run.spans.append((span, medium))
    yield run


def _pack_runs(prompt: Prompt, positions: NDArray[np.float32]) -> MultimodalProcessorOutput:
    items = [_item(run, run.identity(positions)) for run in runs(prompt)]
    padded = MultimodalProcessorOutput.build_padded_input_ids(prompt.token_ids, items)
    return MultimodalProcessorOutput(mm_items=items, padded_input_ids=padded)


def _item(run: MediaRun, identity: bytes) -> MultimodalDataItem:
    modality = Modality[run.spans[0][1].kind.upper()]
    item = MultimodalDataItem(modality=modality, offsets=[(run.start, run.stop - 1)])
    item.set_identity(identity)
    return item


def _positions(positions: NDArray[np.float32]) -> tuple[torch.Tensor, torch.Tensor]:
    """The prompt's positions, and what decoding adds to a token's index to get its position."""
    length, following = positions.shape[1], positions.max() + np.float32(1)
    if positions[0, -1] != positions.max():
        # After a retraction SGLang counts on from the last column, so make that the right one.
        positions = np.concatenate([positions, np.full((3, 1), following)], axis=1)
    delta = rotary.encode(torch.tensor([[following]])) - length
    return rotary.encode(torch.from_numpy(positions)), delta
