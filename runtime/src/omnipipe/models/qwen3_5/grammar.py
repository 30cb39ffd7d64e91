"""The grammar of a call that fits its tool's schema, in Lark."""

import json
from collections.abc import Iterator
from functools import partial

from omnipipe.models.common import tool_schemas
from omnipipe.models.common.tool_schemas import Schema
from omnipipe.models.qwen3_5.parameters import PYTHON_WORDS, Parameter, parameter_of
from omnipipe.prompt.syntax import ToolSchemas
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import CallBody
from omnipipe.protocol.units import MiB

_MOST_CHARACTERS = 1 * MiB
"""Each parameter has a copy of the definitions that it uses, so these could multiply."""
_SPELLINGS = {json.loads(word): (word, python) for python, word in PYTHON_WORDS.items()}

# Text holds nothing that the parser would take for its end.
_TERMINALS = r"""
END: "\n</parameter>\n"
TEXT: /(?s:.*)/ & ~ENDED
ENDED: /((?s:.*)\n)?<\/parameter>(?s:.*)/ | /(?s:.*)(<parameter=|<\/tool_call>|<\/parameter>\s*<\/function>)(?s:.*)/
"""  # noqa: E501

_json = partial(json.dumps, ensure_ascii=False)


def call_body(tools: ToolSchemas) -> CallBody:
    """From `<function=` to `</function>`, with the parameters in their schema's order."""
    writer = _Writer()
    calls = " | ".join(writer.call(name, root) for name, root in tools.items())
    return CallBody("\n".join((f"body: {calls}", *writer.rules, _TERMINALS)), tuple(writer.schemas))


class _Writer:
    def __init__(self) -> None:
        self.rules: list[str] = []
        self.schemas: dict[str, int] = {}
        self._characters = 0

    def call(self, tool: str, root: Schema) -> str:
        try:
            inside = " ".join(self._parameters(root))
        except ValueError as error:
            message = f"this model cannot be held to the parameters of {tool!r}: {error}"
            raise RequestError(message, "unsupported_parameter", param="tools") from None
        head = _json(f"<function={tool}>\n")
        return self._define("call_", f'{head} {inside} "</function>"')

    def _parameters(self, root: Schema) -> Iterator[str]:
        arguments = tool_schemas.arguments_of(root)
        rules = tool_schemas.rules_of(arguments)
        if arguments is not root:
            rules |= tool_schemas.rules_of(root) - {"$ref"}
        if rules:
            raise ValueError(f"it writes them one by one, so move {min(rules)} into a parameter")
        required = arguments.get("required", [])
        if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
            raise ValueError("required must be a list of names")
        properties, needed = tool_schemas.properties_of(arguments), dict.fromkeys(required)
        tags = []
        for name in dict(properties) | needed:
            if not name or set(name) & set("<>\n"):
                raise ValueError(f"the name {name[:128]!r} is empty, or has <, > or a line break")
            tags.append(_json(f"<parameter={name}>\n"))
            if (schema := tool_schemas.schema_named(name, root)) is not False:
                yield f"({tags[-1]} {self._value(schema, root)}){'' if name in needed else '?'}"
            elif name in needed:
                raise ValueError(f"{name[:128]!r} is both required and forbidden")
        # Others are allowed where the schema asks for them, or lists no parameters at all.
        if (
            others := arguments.get("additionalProperties", "properties" not in arguments)
        ) is not False:
            unlisted = f" & ~({' | '.join(tags)})" if tags else ""
            tag = self._define("TAG_", rf"/<parameter=[^<>\n]+>\n/{unlisted}")
            yield f"({tag} {self._value(others, root)})*"

    def _value(self, schema: object, root: Schema) -> str:
        """The value and its closing tag."""
        if (parameter := parameter_of(schema, root)).bare:
            # A lexer is greedy, so free text and the tag that ends it must be one terminal.
            return self._define("VALUE_", f"({' | '.join(_bare(parameter))}) END")
        text = _json(tool_schemas.self_contained(schema, root))
        self._count(text)
        return f"json_{self.schemas.setdefault(text, len(self.schemas))} END"

    def _define(self, stem: str, expression: str) -> str:
        self._count(expression)
        name = f"{stem}{len(self.rules)}"
        self.rules.append(f"{name}: {expression}")
        return name

    def _count(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > _MOST_CHARACTERS:
            message = f"the tools' grammar is over the limit of {_MOST_CHARACTERS} characters"
            raise RequestError(message, "limit_exceeded", param="tools")


def _bare(parameter: Parameter) -> Iterator[str]:
    for option in parameter.options:
        yield from map(_json, (option,) if isinstance(option, str) else _SPELLINGS[option])
    if parameter.lengths == (0, None):
        yield "TEXT"
    elif parameter.lengths:
        least, most = parameter.lengths
        yield f"(TEXT & /(?s:.{{{least},{'' if most is None else most}}})/)"
