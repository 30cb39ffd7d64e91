"""Where one step of a prefill ends, for models whose spans may be cut and those whose may not."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from torch import Tensor
from transformers import Cache

from omnipipe.protocol.prompt import Medium


@runtime_checkable
class Bidirectional(Protocol):
    """A language model in which each token of an image attends to all of that image."""

    def forward_span(self, embeddings: Tensor, positions: Tensor, cache: Cache) -> Tensor:
        """As `forward`, for a window that is one whole span of an image or a video."""


class Windows:
    """Cuts a prompt into chunks. Each span of the `whole` media is one window, however long."""

    def __init__(self, chunk: int, whole: Iterable[Medium]) -> None:
        self._chunk = chunk
        self._stops = {s.start: s.start + s.length for medium in whole for s in medium.spans}

    def is_span(self, start: int) -> bool:
        return start in self._stops

    def stop(self, start: int, tokens: int) -> int:
        if self.is_span(start):
            return self._stops[start]
        reach = min(start + self._chunk, tokens)
        return next((at for at in range(start, reach) if self.is_span(at)), reach)
