"""A tool's parameters. Qwen3.5 writes strings without quotes, so only a schema tells a type."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from omnipipe.models.common.syntax.tool_schemas import (
    BRANCHES,
    Schema,
    referred_to,
    rules_of,
    schema_named,
)

ANY_TYPE = frozenset({"string", "number", "boolean", "null", "array", "object"})
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
"""The chat template writes earlier calls with these, and so does the model."""

_TYPES = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}
_MOST_STEPS = 256
"""References may form a loop, or multiply."""


@dataclass(frozen=True)
class Parameter:
    types: frozenset[str] = ANY_TYPE
    options: tuple[object, ...] = ()
    """Its values other than free text, if it is bare."""
    lengths: tuple[int, int | None] | None = None
    """The fewest and most characters of free text, if it is bare and may be that."""

    @property
    def bare(self) -> bool:
        """Whether a grammar can hold it to its schema unquoted. Any other is written as JSON."""
        return bool(self.options or self.lengths)

    @property
    def always_text(self) -> bool:
        return self.bare and self.types == {"string"}

    def as_json(self, written: str) -> str:
        """What is not JSON of one of its types is a string."""
        text = PYTHON_WORDS.get(written.strip(), written.strip())
        try:
            found = _type_of(msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError):
            return json.dumps(written, ensure_ascii=False)
        typed = found in self.types and not (found == "string" and self.bare)
        return (
            text if typed or "string" not in self.types else json.dumps(written, ensure_ascii=False)
        )


def parameter_of(schema: object, root: Schema) -> Parameter:
    """`root` is the tool's whole schema, in which references are looked up."""
    types: set[str] = set()
    options: list[object] = []
    texts: list[tuple[int, int | None]] = []
    bare = True
    for branch, alone in _branches(schema, root):
        own, rules = _types_of(branch), rules_of(branch)
        listed = [branch["const"]] if "const" in branch else branch.get("enum")
        if isinstance(listed, list):
            listed = [value for value in listed if _type_of(value) in own]
            own = frozenset(map(_type_of, listed))
            options += listed
            bare &= len(rules) == 1
        else:
            options += [value for value in (True, False, None) if _type_of(value) in own]
            least, most = branch.get("minLength", 0), branch.get("maxLength")
            texts += [(least, most)] if "string" in own else []
            bare &= rules <= {"minLength", "maxLength"} and {type(least), type(most or 0)} == {int}
        types |= own
        bare &= alone
    if bare and len(texts) < 2 and (types <= {"string", "null"} or types <= {"boolean", "null"}):
        return Parameter(frozenset(types), tuple(options), texts[0] if texts else None)
    return Parameter(frozenset(types))


def parameter_named(name: str, root: Schema) -> Parameter:
    return parameter_of(schema_named(name, root), root)


def _branches(schema: object, root: Schema) -> Iterator[tuple[Schema, bool]]:
    """The alternatives that it comes down to, and for each whether to fit it is enough."""
    waiting = [(schema, True)]
    for _ in range(_MOST_STEPS):
        if not waiting:
            return
        each, alone = waiting.pop()
        each = each if isinstance(each, dict) else {}
        keyword = next((k for k in ("$ref", *BRANCHES) if k in each), "")
        inner = [referred_to(each[keyword], root)] if keyword == "$ref" else each.get(keyword)
        if "type" in each or not isinstance(inner, list):
            yield each, alone
            continue
        alone &= len(rules_of(each)) == 1 and (keyword == "anyOf" or len(inner) == 1)
        waiting += [(branch, alone) for branch in reversed(inner)]
    yield {}, False


def _types_of(schema: Schema) -> frozenset[str]:
    given = schema.get("type")
    names = {
        "number" if n == "integer" else str(n) for n in (given if type(given) is list else [given])
    }
    return ANY_TYPE & names or ANY_TYPE


def _type_of(value: object) -> str:
    return _TYPES.get(type(value), "number")
