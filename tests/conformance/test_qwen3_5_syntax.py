"""Qwen3.5's tool calls and reasoning, over HTTP on each engine."""

import json
from functools import partial

import jsonschema
import pytest

pytestmark = pytest.mark.slow

CHECKPOINT = "qwen3_5"
PROPERTIES = {
    "city": {"type": "string", "minLength": 1, "maxLength": 4},
    "days": {"type": "integer", "minimum": 1, "maximum": 9},
    "unit": {"enum": ["1", "true"]},
    "rain": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]
QUESTION = {"role": "user", "content": "Rain?"}


def create(stage, messages=(QUESTION,), max_tokens=200, **fields):
    create = stage.client.chat.completions.create
    return create(
        model=stage.model, messages=messages, max_tokens=max_tokens, temperature=0, **fields
    )


def test_a_required_call_fits_its_schema_and_can_be_sent_back(examination, stage):
    (choice,) = create(stage, tools=TOOLS, tool_choice="required").choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "f")
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)

    chunks = create(stage, tools=TOOLS, tool_choice="required", stream=True)
    parts = [each for chunk in chunks for each in chunk.choices[0].delta.tool_calls or ()]
    assert len(parts) > len(PROPERTIES)
    assert "".join(part.function.arguments for part in parts) == call.function.arguments

    said = choice.message.model_dump(exclude_none=True)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Dry."}
    with_ids = {"return_token_ids": True}
    reply = create(stage, [QUESTION, said, result], 1, tools=TOOLS, extra_body=with_ids)
    days = json.loads(call.function.arguments)["days"]
    text = examination.planner.tokenizer.decode(reply.prompt_token_ids)
    assert f"<parameter=days>\n{days}\n</parameter>" in text


def test_an_answer_is_a_call_or_json(examination, stage):
    mark = str(examination.planner.tokenizer.token_to_id("<tool_call>"))
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": PROPERTIES["days"]}}
    asked = partial(create, stage, tools=TOOLS, response_format=form, parallel_tool_calls=False)
    (call,) = asked(logit_bias={mark: 100}).choices[0].message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)
    assert 1 <= json.loads(asked(logit_bias={mark: -100}).choices[0].message.content) <= 9


def test_an_answer_reasons_unless_it_is_told_not_to(examination, stage):
    letter = {str(examination.planner.tokenizer.token_to_id("a")): 100}
    messages = [
        create(stage, max_tokens=3, logit_bias=letter, **fields).choices[0].message
        for fields in ({}, {"reasoning_effort": "none"})
    ]
    found = [(getattr(each, "reasoning_content", None), each.content or None) for each in messages]
    assert found == [("aaa", None), (None, "aaa")]
