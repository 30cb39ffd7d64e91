"""What goes into the plan stage, and what comes out."""

from dataclasses import dataclass, field
from typing import Literal

from omnipipe.media.probes import AudioProbe, ImageProbe, Probe
from omnipipe.media.targets import Target
from omnipipe.protocol.prompt import Kind, Medium, Prompt
from omnipipe.protocol.settings import MediaOptions


@dataclass(frozen=True)
class Attachment:
    """A probed medium in a turn."""

    place: str
    """Where the request has it, such as `messages[0].content[2]`; errors name this."""
    digest: bytes
    """The hash of its whole content."""
    probe: Probe
    options: MediaOptions
    detail: Literal["auto", "low", "high"] = "auto"
    images: int = field(default=1, compare=False)
    """How many images its request has; the planner counts them."""
    videos: int = field(default=0, compare=False)

    @property
    def kind(self) -> Kind:
        if isinstance(self.probe, ImageProbe):
            return "image"
        return "audio" if isinstance(self.probe, AudioProbe) else "video"

    @property
    def page(self) -> int | None:
        """From 0, if it is a page of a document."""
        return self.probe.page if isinstance(self.probe, ImageProbe) else None


Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """As JSON."""


@dataclass(frozen=True)
class Turn:
    role: Role
    parts: tuple[str | Attachment, ...]
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class TemplateInputs:
    """What a chat template gets besides the turns, and how the answer is made to begin."""

    tools: tuple[str, ...] = ()
    """Each as JSON, in OpenAI's shape."""
    thinking: bool | None = None
    """The template's `enable_thinking`."""
    begins: Literal["freely", "with_json", "with_call", "continuing", "closed"] = "freely"


@dataclass(frozen=True)
class RawPrompt:
    """A prompt that no template touches. In text, control tokens are read as such."""

    place: str
    content: str | list[int]
    has_media: bool = True
    """False reads placeholders as any other token."""


@dataclass(frozen=True)
class Decoding:
    """How to get the data of one of a prompt's media."""

    medium: Medium
    attachment: Attachment
    target: Target


@dataclass(frozen=True)
class Plan:
    prompt: Prompt
    decodings: tuple[Decoding, ...]
    """One for each of `prompt.media`, in that order."""
    max_tokens: int
    """The longest answer: what was asked for, or the default cut to the room left."""
    opening: str = ""
    """Markup that the prompt leaves open for the answer."""
