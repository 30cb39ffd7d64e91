"""Constraints on an answer's text, under OpenAI's, vLLM's and SGLang's names."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field, PlainValidator, TypeAdapter

from omnipipe.preprocessor.api.common.schema import MAX_CHOICES, JsonSchema, Strict
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import CallBody, Choice, Ebnf, Grammar, Regex
from omnipipe.protocol.units import MiB

MAX_CONSTRAINT_CHARACTERS = 1 * MiB
ANY_OBJECT = {"type": "object"}

_SCHEMA = TypeAdapter(JsonSchema)


def _as_text(schema: object) -> str:
    if isinstance(schema, str):
        return schema
    return json.dumps(_SCHEMA.validate_python(schema), ensure_ascii=False)


SchemaText = Annotated[str, PlainValidator(_as_text, str | JsonSchema)]
Options = Annotated[list[str], Field(min_length=1, max_length=MAX_CHOICES, fail_fast=True)]


class NamedSchema(Strict):
    name: str = ""
    description: str = ""
    content: JsonSchema = Field(alias="schema")
    strict: bool = Field(True, description="Ignored: an answer always follows its schema.")


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None


class StructuredOutputs(Strict):
    home: ClassVar = "in structured_outputs"
    ignored: ClassVar = frozenset({"disable_fallback", "disable_any_whitespace"})
    refused: ClassVar = {
        "disable_additional_properties": (False,),
        "structural_tag": (),
        "whitespace_pattern": (),
    }

    schema_text: SchemaText | None = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: Options | None = None
    grammar: str | None = None


class SGLangConstraints(Strict):
    json_schema: SchemaText = ""
    regex: str = ""
    ebnf: str = ""


class ConstraintFields(SGLangConstraints):
    ignored: ClassVar = frozenset({"guided_decoding_backend"})
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {"guided_whitespace_pattern": ()}

    response_format: ResponseFormat = ResponseFormat()
    structured_outputs: StructuredOutputs | None = None
    guided_json: SchemaText | None = None
    guided_regex: str | None = None
    guided_choice: Options | None = None
    guided_grammar: str | None = None


class AskedConstraint(NamedTuple):
    place: str
    rule: str | Grammar
    """A string is a JSON Schema."""


def constraint_of(fields: SGLangConstraints, within: str = "") -> AskedConstraint | None:
    """`within` is where the request has these fields."""
    found = [AskedConstraint(within + name, rule) for name, rule in _given(fields)]
    for place, rule in found:
        if rule != found[0].rule:
            why = f"an answer can follow only one constraint, and {found[0].place} gives another"
            raise RequestError(why, "invalid_value", param=place)
        check_size(rule, place)
    return found[0] if found else None


def schema_text(schema: object, place: str) -> str:
    check_size(text := json.dumps(schema, ensure_ascii=False), place)
    return text


def check_size(rule: str | Grammar, place: str) -> None:
    if (size := _characters(rule)) > (limit := MAX_CONSTRAINT_CHARACTERS):
        name = "schema" if isinstance(rule, str) else "grammar"
        why = f"the {name} has {size} characters, over the limit of {limit}"
        raise RequestError(why, "limit_exceeded", param=place)


def _characters(rule: str | Grammar) -> int:
    match rule:
        case str(text) | Regex(text) | Ebnf(text):
            return len(text)
        case Choice(options):
            return sum(map(len, options))
        case CallBody(rules, schemas):
            return len(rules) + sum(map(len, schemas))
        case _:
            return len(rule.schema) + _characters(rule.call_schema)


def _given(fields: SGLangConstraints) -> Iterator[tuple[str, str | Grammar]]:
    rules: dict[str, str | Grammar | None] = {
        "json_schema": fields.json_schema,
        "regex": _regex(fields.regex or None),
        "ebnf": _ebnf(fields.ebnf or None),
    }
    if isinstance(fields, ConstraintFields):
        rules = {"response_format": _of_format(fields.response_format)} | rules
        rules["guided_json"] = fields.guided_json
        rules["guided_regex"] = _regex(fields.guided_regex)
        rules["guided_choice"] = _choice(fields.guided_choice)
        rules["guided_grammar"] = _ebnf(fields.guided_grammar)
        if asked := fields.structured_outputs:
            rules["structured_outputs.json"] = asked.schema_text
            rules["structured_outputs.json_object"] = json.dumps(ANY_OBJECT) * asked.json_object
            rules["structured_outputs.regex"] = _regex(asked.regex)
            rules["structured_outputs.choice"] = _choice(asked.choice)
            rules["structured_outputs.grammar"] = _ebnf(asked.grammar)
    return ((name, rule) for name, rule in rules.items() if rule)


def _of_format(form: ResponseFormat) -> str | None:
    if form.type != "json_schema":
        return json.dumps(ANY_OBJECT) if form.type == "json_object" else None
    if form.json_schema is None:
        raise RequestError("field required", "invalid_value", param="response_format.json_schema")
    return json.dumps(form.json_schema.content, ensure_ascii=False)


def _regex(pattern: str | None) -> Regex | None:
    return None if pattern is None else Regex(pattern)


def _choice(options: list[str] | None) -> Choice | None:
    return None if options is None else Choice(tuple(options))


def _ebnf(text: str | None) -> Ebnf | None:
    return None if text is None else Ebnf(text)
