"""How Qwen3's models write reasoning and tool calls.

    <think>
    reasoning
    </think>

    content
    <tool_call>
    {"name": "f", "arguments": {…}}
    </tool_call>

Text that is not a well-formed call stays content.
"""

import json
import re

from omnipipe.models.common.syntax.mark_parser import MarkParser
from omnipipe.prompt.conversation import TemplateInputs, ToolCall
from omnipipe.prompt.syntax import Calls, ParsedText, ToolSchemas
from omnipipe.protocol.prompt import CallBody, CallsOrJson

THINK, END_THINK = "<think>", "</think>"
CALL, END_CALL = "<tool_call>", "</tool_call>"


class QwenParser(MarkParser):
    think, end_think, call, end_call = THINK, END_THINK, CALL, END_CALL
    head = re.compile(
        rf'\n*+{CALL}\s*+\{{\s*+"name"\s*+:\s*+"([^"\\<]++)"\s*+,\s*+"arguments"\s*+:\s*+(?=\{{)'
    )
    strays = "} \t\r\n"
    _depth = 0
    _quoted = _escaped = False

    def _open_call(self, parsed: ParsedText, name: str) -> None:
        self._begin_call(parsed, name, "")
        self._depth, self._state = 0, self._arguments

    def _unusual_call(self, text: str) -> tuple[str, str] | None:
        """A call whose fields come in another order, or whose arguments are absent or a string."""
        try:
            call = json.loads(text)
            name, arguments = call.pop("name"), call.pop("arguments", {})
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            (name + arguments).encode()  # an escape can spell half of a surrogate pair
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None
        return (name, arguments) if name and not call else None

    def _arguments(self, parsed: ParsedText) -> bool:
        end = self._end_of_arguments()
        self._send(parsed, text := self._held[:end])
        self._held = self._held[len(text) :]
        if end is not None:
            self._state = self._closing
        return end is not None

    def _end_of_arguments(self) -> int | None:
        for at, character in enumerate(self._held):
            if self._quoted:
                self._quoted = self._escaped or character != '"'
                self._escaped = not self._escaped and character == "\\"
            elif character == '"':
                self._quoted = True
            elif character == "<":  # no JSON has one here: the model has left a brace open
                return at
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    return at + 1
        return None


class QwenSyntax:
    parser: type[MarkParser] = QwenParser

    def open_answer(self, prompt_end: str, inputs: TemplateInputs) -> tuple[str, str]:
        if prompt_end.endswith((THINK, f"{THINK}\n")):
            if inputs.begins == "freely" and inputs.thinking is not False:
                return prompt_end, THINK
            prompt_end += f"\n{END_THINK}\n\n"
        return (f"{prompt_end}{CALL}\n", CALL) if inputs.begins == "with_call" else (prompt_end, "")

    def left_open(self, said: str) -> str:
        return THINK if said.lstrip().startswith(THINK) and END_THINK not in said else ""

    def template_arguments(self, call: ToolCall) -> object:
        return call.arguments

    def spelling(self, call: ToolCall) -> str:
        return f'{CALL}\n{{"name": "{call.name}", "arguments": {call.arguments}}}'

    def forced_call(self, tools: ToolSchemas) -> str | CallBody:
        calls, definitions = [], {}
        for index, (name, arguments) in enumerate(tools.items()):
            home = f"#/$defs/tool{index}"
            own = {key: value for key, value in arguments.items() if key not in ("$id", "$schema")}
            definitions[f"tool{index}"] = _moved(own, home)
            fields = {"name": {"const": name}, "arguments": {"$ref": home}}
            closed = {"type": "object", "additionalProperties": False}
            calls.append({**closed, "properties": fields, "required": list(fields)})
        return json.dumps({"anyOf": calls, "$defs": definitions}, ensure_ascii=False)

    def calls_or_json(self, tools: ToolSchemas, schema: str, calls: Calls) -> CallsOrJson:
        separator = "\n" if calls == "many" else None
        return CallsOrJson(schema, self.forced_call(tools), f"{CALL}\n", f"\n{END_CALL}", separator)


def _moved(value: object, home: str) -> object:
    """The schema with its `#…` references rewritten for its new place, `home`."""
    if isinstance(value, list):
        return [_moved(item, home) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {key: _moved(item, home) for key, item in value.items()}
    if isinstance(target := value.get("$ref"), str) and target.partition("/")[0] == "#":
        moved["$ref"] = home + target[1:]
    return moved
