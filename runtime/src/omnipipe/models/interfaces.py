"""The interfaces of a family's torch modules, as the thinker uses them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import Cache

from omnipipe.models.common.device import DeviceStream
from omnipipe.protocol.prompt import Kind, Prompt, Speech

Frame = NDArray[np.int32]
"""One code from each codebook."""
Arrangement = tuple[int, ...]


class Encoders(Protocol):
    """Turn media into embeddings for the language model.

    An embedding is as wide as the language model's hidden size. With deepstack, a visual
    embedding has one more block of that width for each of the first decoder layers.
    """

    stream: DeviceStream

    def width(self, kind: Kind) -> int:
        """The length of one embedding."""

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        """How many embeddings such data gives. Raises ValueError if no encoder takes it."""

    def split_multiple(self, kind: Kind) -> int:
        """Data may be cut into segments along its first axis at multiples of this.

        The last segment must take the remainder, so that none is shorter than this.
        """

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        """A small valid shape of data for each kind that the encoders take."""

    def encode(self, kind: Kind, segments: Sequence[Tensor]) -> list[Tensor]:
        """Each segment's embeddings, left on the device. Segments are as on the wire."""


@runtime_checkable
class Arranger(Protocol):
    """Encoders whose embeddings are put in order afterwards, as a medium's `arrangement` says.

    An image that has one is encoded as one segment. Of a video, only the last segment has it.
    """

    def num_arranged_embeddings(
        self, kind: Kind, shape: tuple[int, ...], arrangement: Arrangement
    ) -> int:
        """How many embeddings `arrange` gives. Raises ValueError if it cannot be arranged so."""

    def arrange(self, kind: Kind, embeddings: Tensor, arrangement: Arrangement) -> Tensor:
        """Put what `encode` gave for a segment in order."""


def count_embeddings(
    encoders: Encoders, kind: Kind, shape: tuple[int, ...], arrangement: Arrangement
) -> int:
    """Raises ValueError for data or an arrangement that the encoders do not take."""
    count = encoders.num_embeddings(kind, shape)
    if not arrangement:
        return count
    if not isinstance(encoders, Arranger):
        raise ValueError(f"this model's {kind} takes no arrangement, but has {arrangement}")
    return encoders.num_arranged_embeddings(kind, shape, arrangement)


def arranged(
    encoders: Encoders, kind: Kind, embeddings: Tensor, arrangement: Arrangement
) -> Tensor:
    if arrangement and isinstance(encoders, Arranger):
        return encoders.arrange(kind, embeddings, arrangement)
    return embeddings


class LanguageModel(Protocol):
    """transformers' decoder, for the `transformers` engine. Tensors hold one request's window."""

    vocab_size: int

    def embed(self, token_ids: Tensor) -> Tensor:
        """(tokens,) to (tokens, hidden)."""

    def module(self, name: str) -> nn.Module:
        """By a name such as `layers.0.self_attn.q_proj`."""

    def new_cache(self) -> Cache: ...

    def tapped(self, layers: int, tap: Callable[[Tensor], None]) -> AbstractContextManager[object]:
        """Inside the context, `tap` gets the (tokens, hidden) output of the first `layers`."""

    def scoring(self, tap: Callable[[Tensor], None]) -> AbstractContextManager[object]:
        """Inside the context, `tap` gets a window's logits, of (tokens, vocabulary)."""

    def forward(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        """Extend `cache` by the window and return the last token's logits, of (vocabulary,).

        `positions` is float32 of (3, tokens). `deepstack` is (tokens, layers * hidden), and zero
        where a token is not visual.
        """


class Utterance(Protocol):
    """One answer that is being spoken."""

    speech: Speech
    prompt_tokens: int
    """The length of the talker's own prompt."""
    hidden_tokens: int
    """It reads hidden states only among this many of the prompt's last media tokens."""
    begun: list[int]
    """The tokens of the answer that are already in the prompt."""


U = TypeVar("U", bound=Utterance)


class Talker(Protocol[U]):
    """Turns an answer's tokens into codec frames, and those into sound."""

    voices: list[str]
    codebooks: int
    sample_rate: int
    end_of_text: int
    """The token that follows the answer's."""
    no_text: int
    """The token for every step after that."""
    warm_up_prompt: Prompt

    def prepare(self, kv_tokens: int) -> None:
        """Allocate a KV cache of this size and record the CUDA graphs. Called once, at first."""

    def begin(self, prompt: Prompt, speech: Speech, seed: int | None) -> U:
        """Computes nothing yet. Raises ValueError for a prompt whose answer cannot be spoken."""

    def text_of(self, token: int) -> str:
        """The text of one of the thinker's tokens."""

    def reserve(self, utterance: U, hidden: Tensor) -> None:
        """Set aside KV for its prompt and `max_frames`. This may be called during a step.

        `hidden` is as for `prefill`. KV that an earlier utterance computed from the same inputs
        may be reused.
        """

    def release(self, utterance: U) -> None:
        """Undo `reserve`. This too may be called during a step."""

    def prefill(self, utterances: Sequence[U], hidden: Sequence[Tensor]) -> list[bool]:
        """Read a bounded number of prompt tokens, in order. Says which can read no further.

        `hidden` has the thinker's states at each one's `hidden_tokens`. With only the first of
        those, it reads up to the first that is missing.
        """

    def step(
        self, utterances: Sequence[U], tokens: Sequence[int]
    ) -> list[Frame | FloatingPointError | None]:
        """Give each utterance its next token, for its next frame; None where it has ended."""

    def vocode(
        self, utterances: Sequence[U], chunks: Sequence[NDArray[np.int32]]
    ) -> list[NDArray[np.float32]]:
        """The samples for each one's next CHUNK_FRAMES frames, or fewer at its end."""
