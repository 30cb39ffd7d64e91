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
    """The least of a medium that the encoders can encode by itself."""

    encoding: "Encoding"
    data: torch.Tensor
    embeddings: torch.Tensor
    """Where its embeddings go."""
    arrangement: Arrangement = ()


def piece_bytes(medium: Medium, encoders: Encoders) -> int:
    if (
        medium.arrangement and medium.kind == "image"
    ):  # a line of embeddings runs through several tiles
        return medium.nbytes
    return (
        medium.nbytes
        // medium.shape[0]
        * min(encoders.split_multiple(medium.kind), medium.shape[0])
    )


class Encoding:
    def __init__(
        self, medium: Medium, encoders: Encoders, rows: torch.Tensor, changed: Callable[[], None]
    ) -> None:
        self.medium = medium
        self.embeddings = rows
        self.error: Exception | None = None
        self.abandoned = False
        self._encoders = encoders
        self._changed = changed
        self._piece_bytes = piece_bytes(medium, encoders)
        self._buffer = self._unfilled = np.empty(0, np.uint8)
        self._bytes_received = 0
        self._rows_cut = 0
        self._rows_made = 0

    @property
    def arrived(self) -> bool:
        return self._bytes_received == self.medium.nbytes

    @property
    def ready(self) -> bool:
        return self.arrived and self._rows_made == len(self.embeddings)

    def feed(self, chunk: memoryview) -> list[Segment]:
        """Take the next bytes, and return the pieces that they complete."""
        if self._bytes_received + len(chunk) > self.medium.nbytes:
            raise PromptError(f"more data came than {self.medium.kind} of {self.medium.shape} has")
        pieces = []
        while chunk:
            if not len(self._unfilled):
                self._buffer = self._unfilled = np.empty(self._next_piece_bytes(), np.uint8)
            count = min(len(chunk), len(self._unfilled))
            self._unfilled[:count] = np.frombuffer(chunk, np.uint8, count)
            self._unfilled, chunk = self._unfilled[count:], chunk[count:]
            self._bytes_received += count
            if not len(self._unfilled):
                pieces.append(self._cut())
        if self.arrived:
            self._changed()
        return pieces

    def made(self, piece: Segment) -> None:
        self._rows_made += len(piece.embeddings)
        if self.ready:
            self._changed()

    def fail(self, error: Exception) -> None:
        self.error = error
        self.abandoned = True
        self._changed()

    def _next_piece_bytes(self) -> int:
        # The last piece takes the remainder: an encoder may treat a short piece as a whole medium.
        left = self.medium.nbytes - self._bytes_received
        return left if left < 2 * self._piece_bytes else self._piece_bytes

    def _cut(self) -> Segment:
        data = self._buffer.view(self.medium.dtype).reshape(-1, *self.medium.shape[1:])
        self._buffer = self._unfilled = np.empty(0, np.uint8)
        first = self._rows_cut
        arrangement = self.medium.arrangement if self.arrived else ()
        self._rows_cut += count_embeddings(
            self._encoders, self.medium.kind, data.shape, arrangement
        )
        return Segment(
            self, torch.from_numpy(data), self.embeddings[first : self._rows_cut], arrangement
        )
