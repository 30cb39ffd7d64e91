"""What a family's processor tells the planner: how each medium reads in a prompt."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from omnipipe.media.targets import Target
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind


@dataclass(frozen=True)
class EncoderInput:
    """What one encoder gets of an attachment. A video with sound has two."""

    kind: Kind
    target: Target
    token_id: int
    """The placeholder that stands in the prompt for each of its embeddings."""
    timing: tuple[float, ...] = ()
    """Whatever shapes its positions besides the target; part of its key."""
    arrangement: tuple[int, ...] = ()
    """Tells the encoders how its tiles lie (see `Medium.arrangement`); part of its key."""


class EmbeddingRun(NamedTuple):
    """The next `length` embeddings of the replacement's `inputs[input]`."""

    input: int
    length: int


@dataclass(frozen=True)
class Positions:
    """The M-RoPE positions of embeddings with no text between them, counted from the first."""

    offsets: NDArray[np.float64]
    """Of (3, embeddings), in prompt order."""
    after: float
    """Where the text that follows goes on."""


@dataclass(frozen=True)
class PromptReplacement:
    """What takes the place of an attachment's placeholder in the chat template's text."""

    parts: tuple[str | EmbeddingRun, ...]
    """Text may hold control tokens, and is tokenised together with the text around it."""
    inputs: tuple[EncoderInput, ...]
    positions: Positions | tuple[Positions, ...] | None = None
    """One for each stretch of adjoining runs; None if embeddings are numbered like text."""
    cross_attention: bool = False
    """Whether the embeddings are cross-attention states. Each run is then a frame with `Positions`
    of its own, and the text has one placeholder for it, at its last embedding's position."""


class MediaSize(NamedTuple):
    """One way to show an attachment. Only the size that is chosen is written out."""

    num_embeddings: int
    write: Callable[[], PromptReplacement]


class MediaProcessor(Protocol):
    """The part of a family that runs in the preprocessor, without torch."""

    placeholders: Mapping[Kind, str]
    """For each kind that the family takes, what a replacement replaces in the template's text."""
    template: str
    """The chat template for a checkpoint that has none."""
    end_of_turn: str
    """The token that ends an answer, whatever else the checkpoint names."""
    capabilities: Capabilities

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        """The size that the options and default budgets give, then as these budgets are halved.

        Depends on the attachment alone. Raises RequestError for options that cannot be honoured.
        """


def unsupported_option(name: str, why: str) -> RequestError:
    return RequestError(f"{name} cannot be honoured: {why}", "unsupported_option")


def check_range(kind: Kind, least: int | None, most: int | None) -> None:
    if least and most and least > most:
        raise RequestError(f"{kind}_min_pixels ({least}) is more than {kind}_max_pixels ({most})")
