"""What a family's answers can hold besides plain text, and how it is asked for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from omnipipe.prompt.output_rules import JoinRule

THINK, END_THINK = "<think>", "</think>"
CALL, END_CALL = "<tool_call>", "</tool_call>"


@dataclass(frozen=True)
class Capabilities:
    reasons: bool = False
    """Whether an answer may open with reasoning between THINK and END_THINK."""
    voice: str | None = None
    """The default voice; None for a family that has no talker."""
    transcribing: Mapping[str, str] = field(default_factory=dict)
    """The words that ask for a transcript, by language code; under "" for any language."""
    rules: Mapping[str, JoinRule] = field(default_factory=dict)
    """How its own outputs join, by key."""
    markup: tuple[str, ...] = ()
    """Tokens that clients write and read, though its tokenizer marks them as control tokens."""
    preamble: str = ""
    """What its reference processor writes before the chat template's text."""
