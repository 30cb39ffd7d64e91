"""One medium on its way from bytes to embeddings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from omnipipe.models.interfaces import Arrangement, Encoders, count_embeddings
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


class Encoding:
    def __init__(
        self,
        medium: Medium,
        encoders: Encoders,
        embeddings: torch.Tensor,
        changed: Callable[[], None],
    ) -> None:
        self.medium = medium
        self.embeddings = embeddings
        self.error: Exception | None = None
        self.abandoned = False
        self._encoders = encoders
        self._changed = changed
        self._segment_bytes = segment_bytes(medium, encoders)
        self._buffer = self._unfilled = np.empty(0, np.uint8)
        self._bytes_received = 0
        self._num_cut = 0
        self._num_encoded = 0

    @property
    def arrived(self) -> bool:
        return self._bytes_received == self.medium.nbytes

    @property
    def ready(self) -> bool:
        return self.arrived and self._num_encoded == len(self.embeddings)

    def feed(self, chunk: memoryview) -> list[Segment]:
        """Take the next bytes, and return the segments that they complete."""
        if self._bytes_received + len(chunk) > self.medium.nbytes:
            raise PromptError(f"more data came than {self.medium.kind} of {self.medium.shape} has")
        segments = []
        while chunk:
            if not len(self._unfilled):
                self._buffer = self._unfilled = np.empty(self._next_segment_bytes(), np.uint8)
            count = min(len(chunk), len(self._unfilled))
            self._unfilled[:count] = np.frombuffer(chunk, np.uint8, count)
            self._unfilled, chunk = self._unfilled[count:], chunk[count:]
            self._bytes_received += count
            if not len(self._unfilled):
                segments.append(self._cut())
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

    def _next_segment_bytes(self) -> int:
        # The last segment takes the remainder, as an encoder may treat a short one differently.
        left = self.medium.nbytes - self._bytes_received
        return left if left < 2 * self._segment_bytes else self._segment_bytes

    def _cut(self) -> Segment:
        data = self._buffer.view(self.medium.dtype).reshape(-1, *self.medium.shape[1:])
        self._buffer = self._unfilled = np.empty(0, np.uint8)
        first = self._num_cut
        arrangement = self.medium.arrangement if self.arrived else ()
        self._num_cut += count_embeddings(self._encoders, self.medium.kind, data.shape, arrangement)
        return Segment(
            self, torch.from_numpy(data), self.embeddings[first : self._num_cut], arrangement
        )
