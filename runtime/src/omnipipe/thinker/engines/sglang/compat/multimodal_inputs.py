"""A prompt's media as SGLang carries them from the thinker to the runner."""

import os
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
from sglang.srt.multimodal.modality import Modality

from omnipipe.protocol.prompt import Medium, Prompt, Span
from omnipipe.thinker.engines import hidden_states
from omnipipe.thinker.engines.injection import (
    Placement,
    cross_attention_positions_of,
    positions_of,
    spans_of,
)
from omnipipe.thinker.engines.sglang.compat import rotary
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
    rows: Mapping[bytes, SharedEmbeddings],
    hidden: SharedEmbeddings | None,
    *,
    mrope: bool,
    rounded: bool,
) -> MultimodalProcessorOutput:
    positions = positions_of(prompt)
    if prompt.cross_attention_positions is None:
        mm_inputs = _in_the_text(prompt, positions, unique=hidden is not None)
    else:
        mm_inputs = _beside_the_text(prompt, positions)
    first = mm_inputs.mm_items[0]
    first.set(INJECTED, [(spans_of(medium), rows[medium.key]) for medium in prompt.media])
    first.set(CAPTURED, [(hidden_states.spans_in_order(prompt), hidden)] if hidden else [])
    if mrope:
        mm_inputs.mrope_positions, mm_inputs.mrope_position_delta = _positions(
            positions.round() if rounded else positions
        )
    return mm_inputs


def unique_identity() -> bytes:
    """For media whose hidden states are wanted, since a prefix hit would skip them.

    The text before them is still shared, and a retracted request hits only what it has captured.
    """
    return os.urandom(32)


def placements(inputs: MultimodalInputs | None, field: str) -> list[Placement]:
    packed = inputs.mm_items[0].model_specific_data[field] if inputs else ()
    return [Placement(spans, rows.tensor) for spans, rows in packed]


def runs(prompt: Prompt) -> Iterator[MediaRun]:
    first, *rest = _in_order(prompt)
    run = MediaRun([first])
    for span, medium in rest:
        if span.start != run.stop:
            yield run
            run = MediaRun([])
        run.spans.append((span, medium))
    yield run


def _in_order(prompt: Prompt) -> list[tuple[Span, Medium]]:
    spans = [(span, medium) for medium in prompt.media for span in medium.spans]
    return sorted(spans, key=lambda pair: pair[0].start)


def _in_the_text(
    prompt: Prompt, positions: NDArray[np.float32], *, unique: bool
) -> MultimodalProcessorOutput:
    items = [
        _item(run, unique_identity() if unique else run.identity(positions)) for run in runs(prompt)
    ]
    padded = MultimodalProcessorOutput.build_padded_input_ids(prompt.token_ids, items)
    return MultimodalProcessorOutput(mm_items=items, padded_input_ids=padded)


def _beside_the_text(prompt: Prompt, positions: NDArray[np.float32]) -> MultimodalProcessorOutput:
    """SGLang keeps all the embeddings before the text, as one block that a prefix hit must not split."""
    frames, beside = _in_order(prompt), cross_attention_positions_of(prompt)
    digest = blake3(beside.tobytes() + positions[:, : frames[-1][0].start + 1].tobytes())
    for span, medium in frames:
        digest.update(medium.key + np.array([span.start, span.length, span.row]).tobytes())
    item = MultimodalDataItem(modality=Modality.IMAGE)
    item.set_identity(digest.digest())
    # To each grid's cells, SGLang adds one embedding for the separator.
    item.set("grid_thw", torch.tensor([(1, 1, span.length - 1) for span, _ in frames]))
    return MultimodalProcessorOutput(
        mm_items=[item],
        vision_position_ids=torch.from_numpy(beside).round().long(),
        has_causal_image_positions=False,
    )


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
