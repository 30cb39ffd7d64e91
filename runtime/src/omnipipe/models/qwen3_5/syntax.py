"""How Qwen3.5 writes tool calls. Its reasoning, and the marks around a call, are Qwen3's.

    <tool_call>
    <function=name>
    <parameter=key>
    value
    </parameter>
    </function>
    </tool_call>

Clients get the arguments as JSON, and a string's characters as they come.
"""

import json
import re
from functools import cached_property

from omnipipe.models.common.syntax.mark_parser import MarkParser
from omnipipe.models.common.syntax.qwen import CALL, END_CALL, END_THINK, THINK, QwenSyntax
from omnipipe.models.common.syntax.tool_schemas import Schema
from omnipipe.models.qwen3_5.grammar import Qwen35Grammar
from omnipipe.models.qwen3_5.parameters import Parameter, parameter_named
from omnipipe.prompt.conversation import ToolCall
from omnipipe.prompt.syntax import (
    ParsedText,
    ToolSchemas,
    arguments_as_mapping,
)
from omnipipe.protocol.prompt import CallBody

FUNCTION, END_FUNCTION = "<function=", "</function>"
PARAMETER, END_PARAMETER = "<parameter=", "</parameter>"

_NEXT = re.compile(rf"{PARAMETER}([^<>\n]++)>|{END_FUNCTION}|(?={END_CALL})")
# A value may be XML itself, so a closing tag ends it only where the call goes on as it should.
# The other two are for a closing tag that the model has forgotten.
_VALUE_END = re.compile(
    rf"\n?{END_PARAMETER}\s*+(?={PARAMETER}|{END_FUNCTION}|{END_CALL})"
    rf"|\n(?={PARAMETER})"
    rf"|\n?(?={END_FUNCTION}\s*+{END_CALL})"
)
_VALUE_ENDS = (
    *(END_PARAMETER + tag for tag in (PARAMETER, END_FUNCTION, END_CALL)),
    *(PARAMETER, END_FUNCTION + END_CALL),
)
_LAST_TAGS = re.compile(r"\n?(?:<[^<>\s]*+>\s*+)?(?:<[^<>\s]*+)?\Z")


class Qwen35Parser(MarkParser):
    think, end_think, call, end_call = THINK, END_THINK, CALL, END_CALL
    head = re.compile(rf"\n*+{CALL}\s*+{FUNCTION}([^<>\n]++)>")
    call_ends_reasoning = True
    _schema: Schema
    _parameter: Parameter
    _separator = _unsent = ""

    @cached_property
    def _schemas(self) -> dict[str, Schema]:
        functions = (json.loads(tool)["function"] for tool in self._tools)
        return {each["name"]: each.get("parameters") or {} for each in functions}

    def _open_call(self, parsed: ParsedText, name: str) -> None:
        self._begin_call(parsed, name := name.strip(), "{")
        self._schema, self._separator = self._schemas.get(name, {}), ""
        self._state = self._between

    def _between(self, parsed: ParsedText) -> bool:
        if not (tag := _NEXT.search(self._held)):
            return False
        self._held = self._held[tag.end() :]
        if tag[1] is None:
            self._send(parsed, "}")
            self._state = self._closing
            return True
        self._parameter = parameter_named(tag[1], self._schema)
        quote = '"' * self._parameter.always_text
        self._send(parsed, f"{self._separator}{json.dumps(tag[1], ensure_ascii=False)}: {quote}")
        self._separator, self._state = ", ", self._value_start
        return True

    def _value_start(self, _: ParsedText) -> bool:
        if not self._held:
            return False
        self._held, self._state = self._held.removeprefix("\n"), self._value
        return True

    def _value(self, parsed: ParsedText) -> bool:
        end = _VALUE_END.search(self._held)
        sure = end.start() if end else _before_any_end(self._held)
        self._unsent += self._held[:sure]
        self._held = self._held[end.end() if end else sure :]
        if self._parameter.always_text:
            escaped = json.dumps(self._unsent, ensure_ascii=False)
            self._send(parsed, escaped[1:] if end else escaped[1:-1])
        elif end:
            self._send(parsed, self._parameter.as_json(self._unsent))
        else:
            return False
        self._unsent, self._state = "", self._between if end else self._value
        return bool(end)


class Qwen35Syntax(QwenSyntax):
    parser: type[MarkParser] = Qwen35Parser

    def template_arguments(self, call: ToolCall) -> object:
        return arguments_as_mapping(call)

    def spelling(self, call: ToolCall) -> str:
        arguments = arguments_as_mapping(call).items()
        tags = (f"{PARAMETER}{name}>\n{value}\n{END_PARAMETER}\n" for name, value in arguments)
        return f"{CALL}\n{FUNCTION}{call.name}>\n{''.join(tags)}{END_FUNCTION}"

    def forced_call(self, tools: ToolSchemas) -> CallBody:
        return Qwen35Grammar().body(tools)


def _before_any_end(text: str) -> int:
    """How much of a value that has not ended is surely part of it."""
    at = 0
    while tail := _LAST_TAGS.search(text, at):
        tags = "".join(tail[0].split())
        if any(end.startswith(tags) for end in _VALUE_ENDS):
            return tail.start()
        at = tail.start() + 1
    return len(text)
