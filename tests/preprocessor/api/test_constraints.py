"""Tools, schemas and reasoning on real tiers, and what is refused."""

import json
from dataclasses import replace
from typing import Literal

import openai
import pydantic
import pytest

from omnipipe.models.qwen3_omni.capabilities import CAPABILITIES
from omnipipe.preprocessor.api.chat.parsing import parse_chat
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Speech
from testbed.planning import planner
from tests.preprocessor.api.test_parsing import HELLO, SERVED
from tests.preprocessor.asking import body

ABLE = replace(SERVED, capabilities=CAPABILITIES, takes_tools=True)
TOOL = {"type": "function", "function": {"name": "f"}}
SPOKEN = {"modalities": ["text", "audio"]}
DEEP = json.loads('{"a":' * 100 + "1" + "}" * 100)


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]


class Trip(pydantic.BaseModel):
    to: Place
    soon: bool


class Nap(pydantic.BaseModel):
    short: bool


def token(text):
    return planner("qwen3_omni").tokenizer.token_to_id(text)


@pytest.fixture(scope="module")
def terse():
    """A random model would fill its answer with the white space that JSON allows."""
    tokenizer = planner("qwen3_omni").tokenizer
    blank = [i for i in range(tokenizer.get_vocab_size()) if tokenizer.decode([i]).isspace()]
    return body(max_tokens=200, logit_bias=dict.fromkeys(map(str, blank), -100))


def parsed(served=ABLE, **fields):
    return parse_chat(json.dumps({"messages": HELLO} | fields).encode(), served)[0]


@pytest.mark.slow
def test_an_answer_follows_its_schema(front, terse):
    reply = front.client.chat.completions.parse(**terse, response_format=Trip)
    assert isinstance(reply.choices[0].message.parsed, Trip)
    history = [*terse["messages"], reply.choices[0].message]
    assert front.client.chat.completions.create(**body(messages=history)).choices


@pytest.mark.slow
def test_json_mode_gives_an_object(front):
    request = body(max_tokens=50, logit_bias={str(token(c)): b for c, b in (("}", 99), ("{", 50))})
    reply = front.client.chat.completions.create(**request, response_format={"type": "json_object"})
    assert json.loads(reply.choices[0].message.content) == {}


@pytest.mark.slow
def test_a_schema_that_cannot_be_compiled_is_refused(front):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "colour"}}}
    with pytest.raises(openai.BadRequestError, match="schema"):
        front.client.chat.completions.create(**body(), response_format=form)


@pytest.mark.slow
@pytest.mark.parametrize("wanted", [Trip, Nap, None])
def test_a_call_that_is_required_follows_its_tools_schema_streamed_or_whole(front, terse, wanted):
    choice = {"type": "function", "function": {"name": wanted.__name__}} if wanted else "required"
    tools = [openai.pydantic_function_tool(model) for model in (Trip, Nap)]
    request = terse | {"tools": tools, "tool_choice": choice}
    (whole,) = front.client.chat.completions.parse(**request).choices
    with front.client.chat.completions.stream(**request) as stream:
        (streamed,) = stream.get_final_completion().choices
    assert whole.finish_reason == streamed.finish_reason == "tool_calls"
    assert whole.message.content is None
    (call,) = whole.message.tool_calls
    assert isinstance(call.function.parsed_arguments, wanted or (Trip, Nap))
    assert streamed.message.tool_calls[0].function == call.function

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is done."}
    request = body(messages=[*terse["messages"], whole.message, result])
    reply = front.client.chat.completions.create(**request, extra_body={"return_token_ids": True})
    prompt = planner("qwen3_omni").tokenizer.decode(reply.prompt_token_ids)
    assert call.function.arguments in prompt
    assert "<tool_response>\nIt is done.\n</tool_response>" in prompt


@pytest.mark.slow
def test_reasoning_is_kept_apart_streamed_or_whole(front):
    # The tiny model has no leaning among these, so each comes once, in the order of its bias.
    words = ["<think>", "<|fim_prefix|>", "</think>", "<|fim_suffix|>"]
    bias = {str(token(word)): 100 - index / 2 for index, word in enumerate(words)}
    request = body(max_tokens=4, logit_bias=bias, frequency_penalty=2)
    whole = front.client.chat.completions.create(**request)
    with front.client.chat.completions.stream(**request) as stream:
        list(stream)
        streamed = stream.current_completion_snapshot
    for message in (whole.choices[0].message, streamed.choices[0].message):
        assert [message.reasoning_content, message.content] == words[1::2]


def test_results_go_in_the_order_of_their_calls():
    calls = [{"id": name, "function": {"name": "f"}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ba"]
    request = parsed(messages=[{"role": "assistant", "tool_calls": calls}, *results, *HELLO])
    assert [message.parts for message in request.messages] == [(), ("a",), ("b",), ("hello",)]


def test_tools_that_may_not_be_called_are_not_shown():
    assert parsed(tools=[TOOL], tool_choice="none") == parsed()
    assert parsed(tools=[TOOL]).template_inputs.tools == (json.dumps(TOOL),)


def test_either_spelling_turns_thinking_off():
    for fields in ({"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": 0}}):
        assert parsed(**fields).template_inputs.thinking is False
        assert parsed(**fields, **SPOKEN).template_inputs.thinking is False


def test_the_talker_is_greedy_with_the_text_unless_told_otherwise():
    assert parsed(**SPOKEN).outputs.speech == Speech("ethan")
    assert parsed(**SPOKEN, temperature=0).outputs.speech.temperature == 0
    own = parsed(**SPOKEN, temperature=0, audio={"voice": "Aiden", "temperature": 1})
    assert own.outputs.speech == Speech("aiden", temperature=1)


@pytest.mark.parametrize(
    ("served", "fields", "place"),
    [
        (ABLE, SPOKEN | {"stop": "."}, "stop"),
        (ABLE, SPOKEN | {"audio": {"format": "mp3"}, "stream": True}, "audio.format"),
        (ABLE, SPOKEN | {"audio": {"format": "midi"}}, "audio.format"),
        (ABLE, SPOKEN | {"audio": {"speed": 2}}, "audio.speed"),
        (ABLE, {"modalities": ["image"]}, "modalities[0]"),
        (ABLE, {"return_outputs": ["logits"]}, "return_outputs[0]"),
        (ABLE, {"tools": [TOOL], "tool_choice": "required", "stop": "END"}, "stop"),
        (ABLE, {"tools": [TOOL], "regex": "a+"}, "regex"),
        (ABLE, {"tool_choice": "required"}, "tool_choice"),
        (ABLE, {"tools": [TOOL], "tool_choice": TOOL | {"function": {"name": "g"}}}, "tool_choice"),
        (ABLE, {"tools": [TOOL], "tool_choice": {"type": "allowed_tools"}}, "tool_choice.type"),
        (ABLE, {"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        (
            ABLE,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": DEEP}}},
            "response_format.json_schema.schema",
        ),
        (ABLE, {"reasoning_effort": "great"}, "reasoning_effort"),
        (ABLE, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (ABLE, {"messages": [{"role": "assistant", "audio": {"id": "x"}}]}, "messages[0].audio.id"),
        (SERVED, SPOKEN, "modalities"),
        (SERVED, {"return_outputs": ["codec_frames"]}, "return_outputs"),
        (SERVED, {"tools": [TOOL]}, "tools"),
        (SERVED, {"messages": [*HELLO, {"role": "tool", "content": "x"}]}, "messages[1]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(served, fields, place):
    with pytest.raises(RequestError) as refusal:
        parsed(served, **fields)
    assert (refusal.value.param, refusal.value.status) == (place, 400)
