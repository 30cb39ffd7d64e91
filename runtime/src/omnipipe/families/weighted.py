"""The torch half of a family, as the thinker uses it."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor
from transformers import Cache

from omnipipe.protocol.prompt import Kind


class Towers(Protocol):
    """Turn media into rows for the language model.

    A row is the language model's hidden size wide. Where the model has deepstack, a visual row
    goes on with one more such block for each of the first decoder layers.
    """

    def width(self, kind: Kind) -> int:
        """The length of one row."""

    def rows(self, kind: Kind, shape: tuple[int, ...]) -> int:
        """How many rows data of this shape gives. Raises ValueError if no tower takes it."""

    def grain(self, kind: Kind) -> int:
        """Data cut along its first axis at multiples of this gives the same rows, piece by piece.

        The last piece must take the remainder, so that none is shorter than this.
        """

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        """A small valid shape of data for each kind that the towers take."""

    def largest_picture(self) -> tuple[int, ...]:
        """The shape of the largest piece of an image, with the checkpoint's own media options."""

    def encode(self, kind: Kind, pieces: Sequence[Tensor]) -> list[Tensor]:
        """Each piece's rows, on the host, from one batched pass. Pieces are as on the wire."""


class LanguageModel(Protocol):
    """transformers' decoder, for the embedded engine. Tensors hold one request's window."""

    vocab_size: int

    def embed(self, token_ids: Tensor) -> Tensor:
        """(tokens,) to (tokens, hidden)."""

    def new_cache(self) -> Cache: ...

    def forward(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        """Extend `cache` by the window and return the last token's logits, of (vocabulary,).

        `positions` is float32 of (3, tokens). `deepstack` is (tokens, layers * hidden), and zero
        where a token is not visual.
        """
