"""The interface behind which a model family keeps its syntax for reasoning and tool calls."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from omnipipe.prompt.conversation import TemplateInputs, ToolCall
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Grammar

Calls = Literal["none", "one", "many"]
"""How many tool calls an answer may make."""
ToolSchemas = Mapping[str, Mapping[str, Any]]
"""The JSON Schema of each tool's arguments, by the tool's name."""


class ToolCallDelta(NamedTuple):
    """The next part of the answer's tool call `number`. Only the first part has the name."""

    number: int
    name: str
    arguments: str
    """JSON, whatever syntax the model wrote it in."""


class ParsedText(Protocol):
    text: str
    reasoning: str
    calls: list[ToolCallDelta]


class OutputParser(Protocol):
    """Sorts one answer's text. The result must not depend on where the text is cut."""

    done: bool
    """Whether the one call that was allowed is complete, which ends the answer."""

    @property
    def in_reasoning(self) -> bool:
        """Whether the text so far ends inside reasoning."""

    @property
    def in_arguments(self) -> bool:
        """Whether the text so far ends inside a call's arguments."""

    def add(self, parsed: ParsedText, text: str, last: bool = False) -> None:
        """Appends to `parsed`. Text that may begin a mark is held back, unless it is the `last`."""


class OutputSyntax(Protocol):
    def parser(
        self, reasoning: bool, calls: Calls, opening: str = "", tools: Sequence[str] = ()
    ) -> OutputParser:
        """`opening` is from `open_answer`. `tools` give the types of their arguments."""

    def open_answer(self, prompt_end: str, inputs: TemplateInputs) -> tuple[str, str]:
        """The prompt's end, extended so that the answer begins as asked, and the mark left open."""

    def left_open(self, said: str) -> str:
        """The mark that is still open at the end of an answer that the client has begun."""

    def template_arguments(self, call: ToolCall) -> object:
        """An earlier call's arguments as a chat template in this syntax takes them."""

    def spelling(self, call: ToolCall) -> str:
        """Text that a chat template in this syntax writes for the call."""

    def forced_call(self, tools: ToolSchemas) -> str | Grammar:
        """A JSON Schema or a grammar for the rest of an answer that begins "with_call"."""

    def calls_or_json(self, tools: ToolSchemas, schema: str, calls: Calls) -> Grammar:
        """A grammar for an answer that either calls tools or is JSON that fits `schema`."""


def arguments_as_mapping(call: ToolCall) -> dict[str, Any]:
    """For a template that writes the arguments one by one."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments), dict):
            return arguments
    raise RequestError(
        f"the arguments of an earlier call of {call.name[:128]!r} are not a JSON object, "
        "which the model's chat template needs; mend that call or leave it out"
    )


class PlainText:
    """The parser for a model with no such syntax: all text is content."""

    done = in_reasoning = in_arguments = False

    def add(self, parsed: ParsedText, text: str, last: bool = False) -> None:
        parsed.text += text
