"""A request in the pipeline's own terms, whatever route it came by."""

from dataclasses import dataclass
from typing import Literal

from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.protocol.prompt import Kind, Sampling
from omnipipe.protocol.settings import MediaOptions


@dataclass(frozen=True, eq=False)
class Mention:
    """A medium as the request names it."""

    place: str
    kind: Kind
    origins: tuple[Origin, ...]
    """One, unless this is a video given as frames."""
    as_frames: bool = False
    detail: Literal["auto", "low", "high"] = "auto"

    def place_of(self, index: int) -> str:
        return f"{self.place}.video[{index}]" if self.as_frames else self.place


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    parts: tuple[str | Mention, ...]


@dataclass(frozen=True)
class Question:
    messages: tuple[Message, ...]
    options: MediaOptions
    sampling: Sampling
    """Its `max_tokens` is the default, which the plan may lower, unless `max_tokens` is set."""
    max_tokens: int | None
    stop: tuple[str, ...]

    @property
    def mentions(self) -> list[Mention]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, Mention)]

    @property
    def characters(self) -> int:
        parts = (part for message in self.messages for part in message.parts)
        return sum(len(part) for part in parts if isinstance(part, str))
