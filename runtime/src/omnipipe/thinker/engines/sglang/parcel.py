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
from sglang.srt.multimodal.modality import Modality

from omnipipe.protocol.prompt import Medium, Prompt, Span
from omnipipe.thinker.engines.sglang import rotary
from omnipipe.thinker.engines.sglang.shared_rows import SharedRows
from omnipipe.thinker.injection import Placement, positions_of, spans_of

_FIELD = "omnipipe_placements"


@dataclass(frozen=True)
class Run:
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
    prompt: Prompt, rows: Mapping[bytes, SharedRows], *, mrope: bool, rounded: bool
) -> MultimodalProcessorOutput:
    positions = positions_of(prompt)
    items = [_item(run, positions) for run in runs(prompt)]
    items[0].set(_FIELD, [(spans_of(medium), rows[medium.key]) for medium in prompt.media])
    parcel = MultimodalProcessorOutput(
        mm_items=items,
        padded_input_ids=MultimodalProcessorOutput.build_padded_input_ids(prompt.token_ids, items),
    )
    if mrope:
        parcel.mrope_positions, parcel.mrope_position_delta = _positions(
            positions.round() if rounded else positions
        )
    return parcel


def placements(inputs: MultimodalInputs | None) -> list[Placement]:
    packed = inputs.mm_items[0].model_specific_data[_FIELD] if inputs else ()
    return [Placement(spans, rows.tensor) for spans, rows in packed]


def runs(prompt: Prompt) -> Iterator[Run]:
    spans = [(span, medium) for medium in prompt.media for span in medium.spans]
    first, *rest = sorted(spans, key=lambda pair: pair[0].start)
    run = Run([first])
    for span, medium in rest:
        if span.start != run.stop:
            yield run
            run = Run([])
        run.spans.append((span, medium))
    yield run


def _item(run: Run, positions: NDArray[np.float32]) -> MultimodalDataItem:
    modality = Modality[run.spans[0][1].kind.upper()]
    item = MultimodalDataItem(modality=modality, offsets=[(run.start, run.stop - 1)])
    item.set_identity(run.identity(positions))
    return item


def _positions(positions: NDArray[np.float32]) -> tuple[torch.Tensor, torch.Tensor]:
    """The prompt's positions, and what decoding adds to a token's index to get its position."""
    length, following = positions.shape[1], positions.max() + np.float32(1)
    if positions[0, -1] != positions.max():
        # After a retraction SGLang counts on from the last column, so make that the right one.
        positions = np.concatenate([positions, np.full((3, 1), following)], axis=1)
    delta = rotary.encode(torch.tensor([[following]])) - length
    return rotary.encode(torch.from_numpy(positions)), delta
