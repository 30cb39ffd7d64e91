"""How Gemma 4 writes reasoning and tool calls.

    <|channel>thought
    reasoning<channel|>content<|tool_call>call:name{count:1,text:<|"|>words<|"|>}<tool_call|>

Clients get the arguments as JSON, and a string's characters as they come.
"""

import re

from omnipipe.models.common.syntax.mark_parser import MarkParser
from omnipipe.models.gemma4.arguments import END_CALL, QUOTE, ArgumentReader
from omnipipe.models.gemma4.grammar import Gemma4Grammar
from omnipipe.prompt.conversation import TemplateInputs, ToolCall
from omnipipe.prompt.syntax import (
    Calls,
    ParsedText,
    ToolSchemas,
    arguments_as_mapping,
)
from omnipipe.protocol.prompt import CallBody, CallsOrJson

CHANNEL, END_CHANNEL = "<|channel>", "<channel|>"
CALL = "<|tool_call>"
TOKENS = (CHANNEL, END_CHANNEL, CALL, END_CALL, QUOTE)

_THINK = f"{CHANNEL}thought"


class Gemma4Parser(MarkParser):
    think, end_think, call, end_call = _THINK, END_CHANNEL, CALL, END_CALL
    head = re.compile(rf"\n*+{re.escape(CALL)}\s*+call:\s*+([^{{<\s][^{{<]*+)(?=\{{)")
    call_ends_reasoning = True
    strays = "} \t\r\n"
    _reader: ArgumentReader

    def _open_call(self, parsed: ParsedText, name: str) -> None:
        self._begin_call(parsed, name.rstrip(), "")
        self._reader, self._state = ArgumentReader(), self._arguments

    def _arguments(self, parsed: ParsedText) -> bool:
        arguments, self._held = self._reader.read(self._held)
        self._send(parsed, arguments)
        if self._reader.done:
            self._state = self._closing
        return self._reader.done


class Gemma4Syntax:
    parser: type[MarkParser] = Gemma4Parser

    def open_answer(self, prompt_end: str, inputs: TemplateInputs) -> tuple[str, str]:
        """After a tool's result, the template goes on with the model's turn, and opens a channel.

        It ends that turn if the call came with text, and then fails to open another.
        """
        before, thinks = prompt_end.removesuffix(f"{_THINK}\n"), prompt_end.endswith(f"{_THINK}\n")
        if before.endswith("<turn|>\n"):
            before += "<|turn>model\n"
        if thinks and inputs.begins == "freely":
            return f"{before}{_THINK}\n", _THINK
        if thinks:
            before += f"{_THINK}\n{END_CHANNEL}"
        return (before + CALL, CALL) if inputs.begins == "with_call" else (before, "")

    def left_open(self, said: str) -> str:
        return ""  # its marks are control tokens, which no client can write

    def template_arguments(self, call: ToolCall) -> object:
        return arguments_as_mapping(call)

    def spelling(self, call: ToolCall) -> str:
        return f"{CALL}call:{call.name}{{{next(iter(arguments_as_mapping(call)), '}')}"

    def forced_call(self, tools: ToolSchemas) -> CallBody:
        return Gemma4Grammar().body(tools)

    def calls_or_json(self, tools: ToolSchemas, schema: str, calls: Calls) -> CallsOrJson:
        separator = "" if calls == "many" else None
        return CallsOrJson(schema, self.forced_call(tools), CALL, END_CALL, separator)
