"""What the writers of a call's grammar share, for syntaxes that are not JSON throughout."""

import json
from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar

from omnipipe.models.common.syntax.tool_schemas import Schema, self_contained
from omnipipe.prompt.syntax import ToolSchemas
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import CallBody
from omnipipe.protocol.units import MiB

_MOST_CHARACTERS = 1 * MiB
"""Each part in JSON has a copy of the definitions that it uses, so these could multiply."""

as_json = partial(json.dumps, ensure_ascii=False)


class CallGrammar(ABC):
    """Writes Lark for a call of any of some tools. Parts of it are left to JSON Schemas."""

    terminals: ClassVar[str]
    """The definitions that every such grammar ends with."""

    def __init__(self) -> None:
        self._rules: list[str] = []
        self._schemas: dict[str, int] = {}
        self._characters = 0

    def body(self, tools: ToolSchemas) -> CallBody:
        calls = []
        for name, root in tools.items():
            try:
                calls.append(self._call(name, root))
            except ValueError as error:
                message = f"this model cannot be held to the parameters of {name!r}: {error}"
                raise RequestError(message, "unsupported_parameter", param="tools") from None
        rules = (f"body: {' | '.join(calls)}", *self._rules, self.terminals)
        return CallBody("\n".join(rules), tuple(self._schemas))

    @abstractmethod
    def _call(self, tool: str, root: Schema) -> str:
        """Lark for a call of one tool. Raises ValueError if there is none for its schema."""

    def _add_rule(self, name: str, expression: str) -> str:
        self._count(expression)
        self._rules.append(f"{name}: {expression}")
        return name

    def _in_json(self, schema: object, root: Schema) -> str:
        """The name of the rule for JSON that fits `schema`, which is a part of `root`."""
        self._count(text := as_json(self_contained(schema, root)))
        return f"json_{self._schemas.setdefault(text, len(self._schemas))}"

    def _count(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > _MOST_CHARACTERS:
            message = f"the tools' grammar is over the limit of {_MOST_CHARACTERS} characters"
            raise RequestError(message, "limit_exceeded", param="tools")
