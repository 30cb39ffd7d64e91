"""A request in the pipeline's own terms, whatever route it came by."""

from dataclasses import dataclass, field
from typing import Literal

from omnipipe.families.conversation import Framing, Role, ToolCall, Verbatim
from omnipipe.preprocessor.answer import Wording
from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.protocol.prompt import Kind, Outputs, Sampling
from omnipipe.protocol.settings import MediaOptions

_SHORT_CHARACTERS = 4096
_PART_CHARACTERS = 32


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
    role: Role
    parts: tuple[str | Mention, ...]
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Question:
    messages: tuple[Message, ...]
    options: MediaOptions
    sampling: Sampling
    """Its `max_tokens` is the default, which the plan may lower, unless `max_tokens` is set."""
    max_tokens: int | None
    stop: tuple[str, ...]
    framing: Framing = field(default_factory=Framing)
    verbatim: Verbatim | None = None
    """When it is set, the messages only list its media."""
    wording: Wording = field(default_factory=Wording)
    outputs: Outputs = field(default_factory=Outputs)
    strict_tools: dict[str, str] = field(default_factory=dict)
    """The schemas that calls must fit, by tool, where no grammar holds them to one."""
    tokens_a_second: int = 0
    """The default length of the answer is at least this for each second of audio."""

    @property
    def mentions(self) -> list[Mention]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, Mention)]

    @property
    def is_short(self) -> bool:
        """Whether its text may be planned on the event loop."""
        return self.characters + _PART_CHARACTERS * self.parts <= _SHORT_CHARACTERS

    @property
    def parts(self) -> int:
        """Its calls count too, and an empty message counts as one."""
        return sum(max(1, len(message.parts) + len(message.calls)) for message in self.messages)

    @property
    def characters(self) -> int:
        """Of all its text; a token id counts as one."""
        count = len(self.verbatim.content) if self.verbatim else sum(map(len, self.framing.tools))
        for message in self.messages:
            count += sum(len(part) for part in message.parts if isinstance(part, str))
            count += sum(len(call.name) + len(call.arguments) for call in message.calls)
            count += len(message.reasoning)
        return count
