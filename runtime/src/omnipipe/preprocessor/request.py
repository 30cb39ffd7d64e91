"""A request in the pipeline's own terms, whatever route it came by."""

from dataclasses import dataclass, field
from typing import Literal

from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.prompt.conversation import RawPrompt, Role, TemplateInputs, ToolCall
from omnipipe.protocol.prompt import Kind, Outputs, Sampling
from omnipipe.protocol.settings import MediaOptions

_SHORT_CHARACTERS = 4096
_PART_CHARACTERS = 32


@dataclass(frozen=True, eq=False)
class MediaRef:
    """An image, video or sound that a request refers to."""

    place: str
    """Where the request has it, such as `messages[0].content[2]`."""
    kind: Kind
    origins: tuple[Origin, ...]
    """One, unless this is a video given as frames."""
    as_frames: bool = False
    detail: Literal["auto", "low", "high"] = "auto"

    def place_of(self, index: int) -> str:
        return f"{self.place}.video[{index}]" if self.as_frames else self.place


@dataclass(frozen=True)
class RequestMessage:
    role: Role
    parts: tuple[str | MediaRef, ...]
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Request:
    messages: tuple[RequestMessage, ...]
    options: MediaOptions
    sampling: Sampling
    """Its `max_tokens` is the server's default, which the plan may lower."""
    max_tokens: int | None
    """The maximum that the client gave."""
    stop: tuple[str, ...]
    template_inputs: TemplateInputs = field(default_factory=TemplateInputs)
    raw_prompt: RawPrompt | None = None
    """When it is set, the messages only list its media."""
    detokenizer: DetokenizerOptions = field(default_factory=DetokenizerOptions)
    outputs: Outputs = field(default_factory=Outputs)
    strict_tools: dict[str, str] = field(default_factory=dict)
    """By tool, the schemas that calls are checked against when no grammar enforces them."""
    tokens_per_second: int = 0
    """The default length of the answer is at least this for each second of audio."""

    @property
    def media_refs(self) -> list[MediaRef]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, MediaRef)]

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
        """The length of all its text; a token id counts as one."""
        count = sum(map(len, self.template_inputs.tools))
        count += len(self.raw_prompt.content) if self.raw_prompt else 0
        for message in self.messages:
            count += sum(len(part) for part in message.parts if isinstance(part, str))
            count += sum(len(call.name) + len(call.arguments) for call in message.calls)
            count += len(message.reasoning)
        return count
