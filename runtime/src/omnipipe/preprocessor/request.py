"""A request in the pipeline's own terms, whatever route it came by."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.media.time_range import ALL, TimeRange
from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.prompt.conversation import RawPrompt, Role, TemplateInputs, ToolCall, Turn
from omnipipe.protocol.prompt import Kind, Outputs, Sampling
from omnipipe.protocol.settings import MediaOptions

if TYPE_CHECKING:
    from omnipipe.preprocessor.request_media import RequestMedia
    from omnipipe.preprocessor.workers.pool import Pool

_SHORT_CHARACTERS = 4096
_PART_CHARACTERS = 32


@dataclass(frozen=True, eq=False)
class MediaRef:
    """An image, video, sound or file that a request refers to."""

    place: str
    """Where the request has it, such as `messages[0].content[2]`."""
    kind: Kind | None
    """None for a `file` part, whose content tells what it is."""
    origins: tuple[Origin, ...]
    """One, unless this is a video given as frames."""
    as_frames: bool = False
    detail: Literal["auto", "low", "high"] = "auto"
    options: MediaOptions | None = None
    """The request's options with the part's own applied, if it has any."""
    time_range: TimeRange = ALL
    probe: ImageProbe | AudioProbe | None = None
    """Set for a file that a call holds, which its requests neither fetch nor probe again."""

    def place_of(self, index: int) -> str:
        return f"{self.place}.video[{index}]" if self.as_frames else self.place


@dataclass(frozen=True)
class RequestMessage:
    role: Role
    parts: tuple[str | MediaRef, ...]
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


class Splitter(Protocol):
    """Makes several conversations of one, such as one for each part of a long recording.

    It must be picklable, since a worker may parse the request.
    """

    async def __call__(
        self, turns: list[Turn], media: "RequestMedia", pool: "Pool"
    ) -> list[list[Turn]]: ...


@dataclass(frozen=True)
class Request:
    """One or more prompts, each of which gets `n` answers."""

    messages: tuple[RequestMessage, ...]
    options: MediaOptions
    sampling: Sampling
    """Its `max_tokens` is the server's default, which the plan may lower."""
    max_tokens: int | None
    """The maximum that the client gave."""
    stop: tuple[str, ...]
    template_inputs: TemplateInputs = field(default_factory=TemplateInputs)
    raw_prompts: tuple[RawPrompt, ...] = ()
    """Prompts that skip the chat template. Message i, if there is one, lists prompt i's media."""
    split: Splitter | None = None
    n: int = 1
    """0 only plans the prompts, which may then be longer than the context."""
    wants_thumbnails: bool = False
    detokenizer: DetokenizerOptions = field(default_factory=DetokenizerOptions)
    outputs: Outputs = field(default_factory=Outputs)
    strict_tools: dict[str, str] = field(default_factory=dict)
    """By tool, the schemas that calls are checked against when no grammar enforces them."""
    tokens_per_second: int = 0
    """The default length of an answer is at least this for each second of audio."""
    prompt_param: str = "messages"
    """The field that an error about the conversation as a whole names."""
    length_advice: str = ""
    """What to do about a prompt that is too long, if not what the planner would advise."""
    adapter: str = ""
    """The name of the adapter that answers; empty for the base model."""
    affinity: bytes = b""
    """Requests with the same value prefer the same thinker. By default the prompt decides."""

    @property
    def media_refs(self) -> list[MediaRef]:
        parts = (part for message in self.messages for part in message.parts)
        return list(dict.fromkeys(part for part in parts if isinstance(part, MediaRef)))

    @property
    def is_short(self) -> bool:
        """Whether its text may be planned on the event loop."""
        parts = self.parts + len(self.raw_prompts)
        return self.characters + _PART_CHARACTERS * parts <= _SHORT_CHARACTERS

    @property
    def parts(self) -> int:
        """Its calls count too, and an empty message counts as one."""
        return sum(max(1, len(message.parts) + len(message.calls)) for message in self.messages)

    @property
    def characters(self) -> int:
        """The length of all its text; a token id counts as one."""
        count = sum(map(len, self.template_inputs.tools))
        count += sum(len(prompt.content) for prompt in self.raw_prompts)
        for message in self.messages:
            count += sum(len(part) for part in message.parts if isinstance(part, str))
            count += sum(len(call.name) + len(call.arguments) for call in message.calls)
            count += len(message.reasoning)
        return count
