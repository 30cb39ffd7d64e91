"""How the chunks of each output (text, audio, hidden states) are joined into a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np


class JoinRule(Protocol):
    def check(self, chunk: Any, earlier: Any) -> None:
        """Raises ValueError if `chunk` cannot follow `earlier`, which is None for the first."""

    def join(self, chunks: Sequence[Any]) -> object: ...


@dataclass(frozen=True)
class Along:
    """Arrays that join along one axis, and agree in all else."""

    axis: int
    dimensions: int | None = None

    def check(self, chunk: Any, earlier: Any) -> None:
        if not isinstance(chunk, np.ndarray) or not chunk.ndim:
            raise ValueError("a chunk is not an array")
        if self.dimensions not in (None, chunk.ndim):
            raise ValueError(f"a chunk of shape {chunk.shape} is not {self.dimensions}-dimensional")
        if earlier is None:
            return
        if self._across(chunk.shape) != self._across(earlier.shape):
            raise ValueError(f"a chunk of shape {chunk.shape} cannot follow one of {earlier.shape}")
        if chunk.dtype != earlier.dtype:
            raise ValueError(f"a chunk of {chunk.dtype} cannot follow one of {earlier.dtype}")

    def join(self, chunks: Sequence[Any]) -> object:
        return np.concatenate(chunks, self.axis)

    def _across(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        axis = self.axis % len(shape)
        return shape[:axis] + shape[axis + 1 :]


@dataclass(frozen=True)
class Continued:
    """Strings, or lists, that follow one another."""

    kind: type[str] | type[list[Any]]

    def check(self, chunk: Any, earlier: Any) -> None:
        if not isinstance(chunk, self.kind):
            raise ValueError(f"a chunk is not a {self.kind.__name__}")

    def join(self, chunks: Sequence[Any]) -> object:
        return "".join(chunks) if self.kind is str else list(chain.from_iterable(chunks))


class Latest:
    """Metadata. The last value that was given holds."""

    def check(self, chunk: Any, earlier: Any) -> None:
        pass

    def join(self, chunks: Sequence[Any]) -> object:
        return chunks[-1]


class Summed(Latest):
    """A count."""

    def join(self, chunks: Sequence[Any]) -> object:
        return sum(chunks)


class Constant(Latest):
    """A number that may be repeated but never change, such as a sample rate."""

    def check(self, chunk: Any, earlier: Any) -> None:
        if not isinstance(chunk, int):
            raise ValueError("it is not a whole number")
        if earlier not in (None, chunk):
            raise ValueError(f"it changed from {earlier} to {chunk} in mid-answer")


RULES: Mapping[str, JoinRule] = {
    "text": Continued(str),
    "reasoning": Continued(str),
    "reasoning_tokens": Summed(),
    "token_ids": Continued(list),
    "scores": Continued(list),
    "calls": Continued(list),
    "finish_reason": Latest(),
    "stopped_by": Latest(),
    "call_is_cut": Latest(),
    "audio": Along(-1, dimensions=1),
    "sample_rate": Constant(),
    "hidden_states": Along(0, dimensions=2),
    "codec_frames": Along(0),
}
"""The default rules. A family's `Capabilities` can add to them or replace one."""
