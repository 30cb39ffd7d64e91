"""One medium on its way from bytes to rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from omnipipe.families.weighted import Arrangement, Towers, count_rows
from omnipipe.protocol.prompt import Medium
from omnipipe.thinker.errors import PromptError


@dataclass(frozen=True)
class Piece:
    """The least of a medium that the towers can encode by itself."""

    encoding: "Encoding"
    data: torch.Tensor
    rows: torch.Tensor
    """Where its rows go."""
    arrangement: Arrangement = ()


def piece_bytes(medium: Medium, towers: Towers) -> int:
    if medium.arrangement and medium.kind == "image":  # a line of rows runs through several tiles
        return medium.nbytes
    return medium.nbytes // medium.shape[0] * min(towers.grain(medium.kind), medium.shape[0])


class Encoding:
    def __init__(
        self, medium: Medium, towers: Towers, rows: torch.Tensor, changed: Callable[[], None]
    ) -> None:
        self.medium = medium
        self.rows = rows
        self.error: Exception | None = None
        self.abandoned = False
        self._towers = towers
        self._changed = changed
        self._piece_bytes = piece_bytes(medium, towers)
        self._buffer = self._unfilled = np.empty(0, np.uint8)
        self._bytes_received = 0
        self._rows_cut = 0
        self._rows_made = 0

    @property
    def arrived(self) -> bool:
        return self._bytes_received == self.medium.nbytes

    @property
    def ready(self) -> bool:
        return self.arrived and self._rows_made == len(self.rows)

    def feed(self, chunk: memoryview) -> list[Piece]:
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

    def made(self, piece: Piece) -> None:
        self._rows_made += len(piece.rows)
        if self.ready:
            self._changed()

    def fail(self, error: Exception) -> None:
        self.error = error
        self.abandoned = True
        self._changed()

    def _next_piece_bytes(self) -> int:
        # The last piece takes the remainder: a tower may treat a short piece as a whole medium.
        left = self.medium.nbytes - self._bytes_received
        return left if left < 2 * self._piece_bytes else self._piece_bytes

    def _cut(self) -> Piece:
        data = self._buffer.view(self.medium.dtype).reshape(-1, *self.medium.shape[1:])
        self._buffer = self._unfilled = np.empty(0, np.uint8)
        first = self._rows_cut
        arrangement = self.medium.arrangement if self.arrived else ()
        self._rows_cut += count_rows(self._towers, self.medium.kind, data.shape, arrangement)
        return Piece(self, torch.from_numpy(data), self.rows[first : self._rows_cut], arrangement)
