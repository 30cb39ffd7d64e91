"""One medium on its way from bytes to embeddings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from omnipipe.models.interfaces import Arrangement, Encoders, count_embeddings
from omnipipe.protocol.exchange import MOST_GAPS
from omnipipe.protocol.prompt import Medium
from omnipipe.thinker.errors import PromptError


@dataclass(frozen=True)
class Segment:
    """The smallest part of a medium that can be encoded by itself, such as a pair of frames."""

    encoding: "Encoding"
    data: torch.Tensor
    embeddings: torch.Tensor
    """Where its embeddings go."""
    arrangement: Arrangement = ()


def segment_bytes(medium: Medium, encoders: Encoders) -> int:
    if medium.arrangement and medium.kind == "image":
        return medium.nbytes  # a line of its embeddings runs through several tiles
    length = min(encoders.split_multiple(medium.kind), medium.shape[0])
    return medium.nbytes // medium.shape[0] * length


@dataclass
class _Arriving:
    """A segment of which some bytes have come."""

    content: NDArray[np.uint8]
    missing: int


@dataclass(eq=False)
class Encoding:
    medium: Medium
    _encoders: Encoders
    embeddings: torch.Tensor
    _changed: Callable[[], None]

    def __post_init__(self) -> None:
        self.error: Exception | None = None
        self.abandoned = False
        self._segment_bytes = segment_bytes(self.medium, self._encoders)
        # The last segment takes the remainder, as an encoder may treat a short one differently.
        self._last = self.medium.nbytes // self._segment_bytes - 1
        self._arriving: dict[int, _Arriving] = {}
        self._gaps = [range(self.medium.nbytes)]
        self._num_encoded = 0

    @property
    def arrived(self) -> bool:
        return not self._gaps

    @property
    def missing_bytes(self) -> int:
        return sum(map(len, self._gaps))

    @property
    def buffer_bytes(self) -> int:
        """The memory for segments that are still arriving."""
        return 0 if self.arrived else max(len(self._arriving), 1) * self._segment_bytes

    @property
    def ready(self) -> bool:
        return self.arrived and self._num_encoded == len(self.embeddings)

    def feed(self, offset: int, chunk: memoryview) -> list[Segment]:
        """Take the bytes from `offset` on, and return the segments that they complete."""
        self._fill_gap(offset, offset + len(chunk))
        segments = []
        while chunk:
            index = min(offset // self._segment_bytes, self._last)
            start = index * self._segment_bytes
            if index not in self._arriving:
                size = self.medium.nbytes - start if index == self._last else self._segment_bytes
                self._arriving[index] = _Arriving(np.empty(size, np.uint8), size)
            segment = self._arriving[index]
            place = segment.content[offset - start :][: len(chunk)]
            place[:] = np.frombuffer(chunk, np.uint8, len(place))
            offset, chunk = offset + len(place), chunk[len(place) :]
            segment.missing -= len(place)
            if not segment.missing:
                segments.append(self._cut(index))
        if self.arrived:
            self._changed()
        return segments

    def mark_encoded(self, segment: Segment) -> None:
        self._num_encoded += len(segment.embeddings)
        if self.ready:
            self._changed()

    def fail(self, error: Exception) -> None:
        self.error = error
        self.abandoned = True
        self._changed()

    def _fill_gap(self, start: int, stop: int) -> None:
        """Few gaps mean few segments that are partly filled, which bounds their memory."""
        medium = self.medium
        if stop > medium.nbytes:
            raise PromptError(f"more data came than {medium.kind} of {medium.shape} has")
        if start == stop:
            return
        gap = next((gap for gap in self._gaps if start in gap and stop <= gap.stop), None)
        if gap is None:
            raise PromptError(f"some of the {medium.kind}'s bytes {start} to {stop} came twice")
        self._gaps.remove(gap)
        self._gaps += filter(None, (range(gap.start, start), range(stop, gap.stop)))
        if len(self._gaps) > MOST_GAPS:
            raise PromptError(f"the {medium.kind}'s data leaves more than {MOST_GAPS} gaps")

    def _cut(self, index: int) -> Segment:
        medium, encoders = self.medium, self._encoders
        data = self._arriving.pop(index).content.view(medium.dtype).reshape(-1, *medium.shape[1:])
        arrangement = medium.arrangement if index == self._last else ()
        count = count_embeddings(encoders, medium.kind, data.shape, arrangement)
        first = len(self.embeddings) - count if index == self._last else index * count
        return Segment(
            self, torch.from_numpy(data), self.embeddings[first : first + count], arrangement
        )
