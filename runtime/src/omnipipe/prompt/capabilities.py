"""What a family's answers can hold besides plain text, and its syntax for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import structs

from omnipipe.prompt.output_rules import JoinRule
from omnipipe.prompt.syntax import Calls, OutputSyntax
from omnipipe.protocol.prompt import Kind, Unspoken


@dataclass(frozen=True)
class Capabilities:
    syntax: OutputSyntax | None = None
    """How it writes reasoning and tool calls. Tools also need a chat template that writes them."""
    reasons: bool = False
    """Whether an answer may open with reasoning."""
    voice: str | None = None
    """The default voice; None for a family that has no talker."""
    openai_voices: Mapping[str, str] = field(default_factory=dict)
    """Which of its voices stands in for each of OpenAI's."""
    reasoning_marks: Unspoken | None = None
    call_marks: Unspoken | None = None
    """For a family with a talker: how the parts that it must not read aloud are marked."""
    transcribing: Mapping[str, str] = field(default_factory=lambda: {"": "Transcribe the audio."})
    """The instruction that asks for a transcript, by language code; "" is for any language."""
    rules: Mapping[str, JoinRule] = field(default_factory=dict)
    """How the chunks of its own outputs are joined, by the output's key."""
    markup: tuple[str, ...] = ()
    """Tokens that clients write and read, though its tokenizer marks them as control tokens."""
    parsed_tokens: tuple[str, ...] = ()
    """Control tokens that its syntax's parser reads. Unlike `markup`, no client can write them."""
    preamble: str = ""
    """Text that its reference processor puts before the chat template's."""
    untemplated: frozenset[Kind] = frozenset()
    """Kinds that the checkpoints' templates ignore, whose placeholders are given as text."""

    def voice_named(self, name: str) -> str:
        """The talker's name for a voice of its own or of OpenAI's; "" stands for the default."""
        name = name.lower() or self.voice or ""
        return self.openai_voices.get(name, name)

    def unspoken(self, reasoning: bool, calls: Calls) -> tuple[Unspoken, ...]:
        parts = [self.reasoning_marks] if reasoning and self.reasoning_marks else []
        if calls != "none" and self.call_marks:
            parts.append(structs.replace(self.call_marks, ends_answer=calls == "one"))
        return tuple(parts)
