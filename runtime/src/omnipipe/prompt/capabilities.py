"""What a family's answers can hold besides plain text, and its syntax for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from omnipipe.prompt.output_rules import JoinRule
from omnipipe.prompt.syntax import OutputSyntax


@dataclass(frozen=True)
class Capabilities:
    syntax: OutputSyntax | None = None
    """How it writes reasoning and tool calls. Tools also need a chat template that writes them."""
    reasons: bool = False
    """Whether an answer may open with reasoning."""
    voice: str | None = None
    """The default voice; None for a family that has no talker."""
    openai_voices: Mapping[str, str] = field(default_factory=dict)
    """Which of its voices stands in for each of OpenAI's on /v1/audio/speech."""
    transcribing: Mapping[str, str] = field(default_factory=lambda: {"": "Transcribe the audio."})
    """The instruction that asks for a transcript, by language code; "" is for any language."""
    rules: Mapping[str, JoinRule] = field(default_factory=dict)
    """How the chunks of its own outputs are joined, by the output's key."""
    markup: tuple[str, ...] = ()
    """Tokens that clients write and read, though its tokenizer marks them as control tokens."""
    preamble: str = ""
    """Text that its reference processor puts before the chat template's."""
