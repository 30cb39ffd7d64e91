"""The grammar of a call that fits its tool's schema, in Lark.

Objects, arrays, plain strings and choices are written as the model would write them, with an
object's keys in the template's alphabetical order. Any other part of a schema is held to by the
JSON Schema compiler, so that part is written as JSON, which for a number is no different.
"""

import re
from types import NoneType
from typing import Any

from omnipipe.models.common.syntax.call_grammar import CallGrammar, as_json
from omnipipe.models.common.syntax.tool_schemas import Schema, referred_to
from omnipipe.models.gemma4.arguments import END_CALL, QUOTE

_DEEPEST = 24
_NOTES = frozenset(
    {
        *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
        *("$comment", "$schema", "$id", "$defs", "definitions"),
    }
)
_BARE_KEY = re.compile(r"[\w$@.-]+")
_SPELT_MARK = re.compile(f"{re.escape(QUOTE)}|{re.escape(END_CALL)}")
# Ordinary tokens could spell a mark, which the parser would take for the string's end.
_TEXT = f"TEXT: /(?s:.+)/ & ~/(?s:.*)({_SPELT_MARK.pattern})(?s:.*)/"


class Gemma4Grammar(CallGrammar):
    """From `call:` to the brace that ends the arguments.

    Its methods return the name of a rule, or None for a schema that has to be in JSON.
    """

    terminals = _TEXT

    def __init__(self) -> None:
        super().__init__()
        self._names = 0
        self._root: Schema = {}
        self._references: dict[str, str] = {}

    def _call(self, tool: str, root: Schema) -> str:
        # The parser ends a call at this mark even inside quotes, which a model may leave open.
        if END_CALL in as_json(root):
            raise ValueError(f"they have the text {END_CALL}, which would end the call")
        return f"{as_json(f'call:{tool}')} {self._arguments(root)}"

    def _arguments(self, root: Schema) -> str:
        self._root, self._references = root, {}
        # Pydantic refers to a recursive model, and says no more than that it is an object.
        match referred_to(root.get("$ref"), root):
            case {"type": "object"} as target if root.keys() - _NOTES == {"$ref", "type"}:
                return self._value(target, 0)
        return self._value(root, 0)

    def _value(self, schema: object, depth: int) -> str:
        if isinstance(schema, dict) and depth < _DEEPEST:
            rules = {key: item for key, item in schema.items() if key not in _NOTES}
            if own := self._own(rules, depth + 1):
                return own
        if schema is False:
            raise ValueError("they require a value that nothing fits")
        return self._in_json(schema, self._root)

    def _own(self, rules: dict[str, Any], depth: int) -> str | None:
        match rules:
            case {"$ref": str(reference), **rest} if not rest:
                return self._reference(reference, depth)
            case {"anyOf": [_, *_] as branches, **rest} if not rest:
                return self._either([self._value(branch, depth) for branch in branches])
            case {"type": [str(), *_] as kinds, **rest} if "enum" not in rest:
                return self._either([self._value(rest | {"type": kind}, depth) for kind in kinds])
            case {"enum": [_, *_] as options, **rest}:
                return self._choice(options, rest)
            case {"const": option, **rest}:
                return self._choice([option], rest)
            case {"type": "string", **rest}:
                return self._string(rest)
            case {"type": "array", **rest}:
                return self._array(rest, depth)
            case {"type": "object", **rest}:
                return self._object(rest, depth)
        return None

    def _reference(self, reference: str, depth: int) -> str | None:
        if (target := referred_to(reference, self._root)) is None:
            return None
        if reference not in self._references:
            name = self._references[reference] = self._name()
            self._define(self._value(target, depth), name)
        return self._references[reference]

    def _choice(self, options: list[object], rest: Schema) -> str | None:
        kinds = rest.get("type", ["string", "null"])
        kinds = kinds if isinstance(kinds, list) else [kinds]
        types = tuple(t for kind, t in (("string", str), ("null", NoneType)) if kind in kinds)
        if rest.keys() - {"type"} or not all(isinstance(option, types) for option in options):
            return None
        if any(isinstance(option, str) and _SPELT_MARK.search(option) for option in options):
            return None
        return self._either(
            [
                '"null"' if o is None else f"{QUOTE} {as_json(o) if o else ''} {QUOTE}"
                for o in options
            ]
        )

    def _string(self, rest: Schema) -> str | None:
        if not (bounds := _bounds(rest, "minLength", "maxLength")):
            return None
        least, most = bounds
        text = "TEXT"
        if least > 1 or most:
            lengths = f"/(?s:.{{{least},{most or ''}}})/"
            text = self._define(f"TEXT & {lengths}", self._name().upper())
        return self._define(f"{QUOTE} {text}{'' if least else '?'} {QUOTE}")

    def _array(self, rest: dict[str, Any], depth: int) -> str | None:
        items = rest.pop("items", None)
        if not isinstance(items, dict) or not (bounds := _bounds(rest, "minItems", "maxItems")):
            return None
        (least, most), item = bounds, self._value(items, depth)
        more = f'("," {item}){{{max(least - 1, 0)},{most - 1 if most else ""}}}' * (most != 1)
        return self._define(f'"[" ({item} {more}){"" if least else "?"} "]"')

    def _object(self, rest: Schema, depth: int) -> str | None:
        """Only listed keys are written, unless the schema describes others or lists none."""
        properties, required = rest.get("properties", {}), rest.get("required", [])
        others = rest.get("additionalProperties", "properties" not in rest)
        if (
            rest.keys() - {"properties", "required", "additionalProperties"}
            or others is not False
            or not isinstance(properties, dict)
            or not isinstance(required, list)
            or not all(isinstance(key, str) and key in properties for key in required)
        ):
            return None
        # From the last key back: the ways to begin at a key or later, and what may follow one.
        needed, beginning, following, may_be_empty = set(required), "", "", True
        for key in sorted(properties, key=str.lower, reverse=True):
            if properties[key] is False and key not in needed:
                continue
            spelling = as_json(f"{key if _BARE_KEY.fullmatch(key) else as_json(key)}:")
            pair = self._define(f"{spelling} {self._value(properties[key], depth)}")
            later = f" | {beginning}" if beginning and key not in needed else ""
            beginning = self._define(f"{pair} {following}{later}")
            following = self._define(f'("," {pair}){"" if key in needed else "?"} {following}')
            may_be_empty &= key not in needed
        return self._define(f'"{{" {beginning}{"?" if beginning and may_be_empty else ""} "}}"')

    def _either(self, options: list[str]) -> str:
        return self._define(" | ".join(options))

    def _name(self) -> str:
        self._names += 1
        return f"part_{self._names}"

    def _define(self, expression: str, name: str = "") -> str:
        return self._add_rule(name or self._name(), expression)


def _bounds(rules: Schema, low: str, high: str) -> tuple[int, int | None] | None:
    """The least and the most; None if there are other rules, or if these leave no room."""
    least, most = rules.get(low, 0), rules.get(high)
    if rules.keys() - {low, high} or type(least) is not int or least < 0:
        return None
    if high in rules and (type(most) is not int or most < max(least, 1)):
        return None
    return least, most
