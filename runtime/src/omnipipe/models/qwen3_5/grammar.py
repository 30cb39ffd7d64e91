"""The grammar of a call that fits its tool's schema, in Lark."""

import json
from collections.abc import Iterator

from omnipipe.models.common.syntax import tool_schemas
from omnipipe.models.common.syntax.call_grammar import CallGrammar, as_json
from omnipipe.models.common.syntax.tool_schemas import Schema
from omnipipe.models.qwen3_5.parameters import PYTHON_WORDS, Parameter, parameter_of

_SPELLINGS = {json.loads(word): (word, python) for python, word in PYTHON_WORDS.items()}

# Text holds nothing that the parser would take for its end.
_TERMINALS = r"""
END: "\n</parameter>\n"
TEXT: /(?s:.*)/ & ~ENDED
ENDED: /((?s:.*)\n)?<\/parameter>(?s:.*)/ | /(?s:.*)(<parameter=|<\/tool_call>|<\/parameter>\s*<\/function>)(?s:.*)/
"""  # noqa: E501


class Qwen35Grammar(CallGrammar):
    """From `<function=` to `</function>`, with the parameters in their schema's order."""

    terminals = _TERMINALS

    def _call(self, tool: str, root: Schema) -> str:
        inside = " ".join(self._parameters(root))
        head = as_json(f"<function={tool}>\n")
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
            tags.append(as_json(f"<parameter={name}>\n"))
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
        return f"{self._in_json(schema, root)} END"

    def _define(self, stem: str, expression: str) -> str:
        return self._add_rule(f"{stem}{len(self._rules)}", expression)


def _bare(parameter: Parameter) -> Iterator[str]:
    for option in parameter.options:
        yield from map(as_json, (option,) if isinstance(option, str) else _SPELLINGS[option])
    if parameter.lengths == (0, None):
        yield "TEXT"
    elif parameter.lengths:
        least, most = parameter.lengths
        yield f"(TEXT & /(?s:.{{{least},{'' if most is None else most}}})/)"
