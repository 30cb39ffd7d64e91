"""Qwen3.5's tool calls: parsed from its tags, held to their schemas, and written into prompts."""

import json
from itertools import pairwise

import jsonschema
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer

from omnipipe.models.qwen3_5.syntax import Qwen35Syntax
from omnipipe.preprocessor.output.delta import Delta, by_call
from omnipipe.prompt.conversation import TemplateInputs, ToolCall, Turn
from omnipipe.protocol.errors import RequestError
from omnipipe.thinker.grammar import trial
from testbed.planning import planner, text_of

SYNTAX, TEXT = Qwen35Syntax(), {"type": "string"}
PROPERTIES = {
    "text": TEXT,
    "note": {"anyOf": [TEXT | {"maxLength": 6}, {"type": "null"}]},
    "count": {"type": "integer", "minimum": 1, "maximum": 99},
    "flag": {"type": "boolean"},
    "unit": {"$ref": "#/$defs/unit"},
    "code": TEXT | {"pattern": "^[0-9]{3}$"},
    "either": {"anyOf": [TEXT | {"maxLength": 2}, {"enum": [50, 60]}]},
    "places": {"type": "array", "items": {"$ref": "#/$defs/place"}, "maxItems": 2},
}
UNIT = {"type": "string", "enum": ["celsius", "12", "true", ""]}
PLACE = {
    "type": "object",
    "properties": {"unit": {"$ref": "#/$defs/unit"}},
    "additionalProperties": False,
}
SCHEMA = {
    "type": "object",
    "properties": PROPERTIES,
    "required": ["count", "unit"],
    "$defs": {"unit": UNIT, "place": PLACE},
}

HEAD = "<tool_call>\n<function=f>\n"
TAGS = ["<parameter=text>", "<parameter=count>", "</parameter>", "</function>", "</tool_call>"]
SCRAPS = [*TAGS, HEAD, "<tool_call>", "<think>", "</think>", "</", "<tool", *'\n <>"\\1é']
CUTS = st.lists(st.integers(0, 400)) | st.just(range(400))
seeded = settings(derandomize=True, deadline=None, max_examples=300)


def offered(schema):
    return (json.dumps({"type": "function", "function": {"name": "f", "parameters": schema}}),)


def sorted_out(text, cuts=(), calls="many", opening="", schema=SCHEMA):
    parser, delta = SYNTAX.parser(True, calls, opening, offered(schema)), Delta()
    for start, end in pairwise([0, *sorted(cuts), len(text) + 400]):
        parser.add(delta, text[start:end])
    parser.add(delta, "", last=True)
    return delta.reasoning, delta.text, [each[1:] for each in by_call(delta.calls)]


def body(**written):
    tags = (f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in written.items())
    return f"<function=f>\n{''.join(tags)}</function>"


def call(**written):
    return f"<tool_call>\n{body(**written)}\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        *(("text", each, each) for each in ("12", "null", '"a"', "", "\n a\\n \n", '{"é": 1}')),
        (
            "text",
            "<parameter>x</parameter>\n<y></function>",
            "<parameter>x</parameter>\n<y></function>",
        ),
        *(("note", *each) for each in (("None", None), ("null", None), ("12", "12"))),
        *(("flag", *each) for each in (("True", True), ("false", False), ("yes", "yes"))),
        *(("count", *each) for each in ((" 12 ", 12), ("1" * 25, int("1" * 25)), ("NaN", "NaN"))),
        *(("unit", each, each) for each in ("12", "true")),
        *(("code", *each) for each in (("123", "123"), ('"123"', "123"))),
        *(("either", *each) for each in (("50", 50), ('"50"', "50"), ("ab", "ab"))),
        ("places", '[{"unit": "12"}]', [{"unit": "12"}]),
        *(("unlisted", *each) for each in (("[1]", [1]), ("a b", "a b"), ('"\\ud800"',) * 2)),
    ],
)
def test_an_argument_has_the_type_that_its_schema_gives(name, written, value):
    ((_, arguments),) = sorted_out(call(**{name: written}), range(200))[2]
    assert arguments == json.dumps({name: value}, ensure_ascii=False)


@seeded
@given(
    st.lists(st.sampled_from(SCRAPS), max_size=16).map("".join),
    CUTS,
    st.sampled_from(["none", "one", "many"]),
    st.sampled_from(["", "<think>", HEAD + TAGS[0], HEAD + TAGS[1]]),
)
def test_any_text_sorts_the_same_however_it_is_cut(text, cuts, calls, opening):
    whole = sorted_out(opening + text, (), calls)
    assert sorted_out(opening + text, cuts, calls) == whole
    for _, arguments in whole[2][:-1]:
        assert isinstance(json.loads(arguments), dict)


def test_a_string_is_passed_on_as_it_comes_and_a_call_that_is_cut_says_so():
    parser, delta = SYNTAX.parser(False, "many", "", offered(SCHEMA)), Delta()
    parser.add(delta, HEAD + '<parameter=count>\n3\n</parameter>\n<parameter=text>\n"Hi\n</par')
    assert by_call(delta.calls) == [(0, "f", '{"count": 3, "text": "\\"Hi')]
    assert parser.in_arguments
    parser.add(delta, "ameter>\n</function>")
    assert json.loads(by_call(delta.calls)[0].arguments) == {"count": 3, "text": '"Hi'}
    assert not parser.in_arguments


@pytest.mark.parametrize(
    "inside",
    [
        "<parameter=count>3</parameter><parameter=text>a</parameter></function>",
        "<parameter=count>\n3\n<parameter=text>\na\n</function>\n",
        "<parameter=count>\n3\n</parameter>\n\n<parameter=text>\na\n</parameter>\n",
    ],
)
def test_a_call_with_a_tag_or_a_line_break_missing_is_still_one(inside):
    expected = [("f", '{"count": 3, "text": "a"}')]
    assert sorted_out(f"{HEAD}{inside}</tool_call>", range(200)) == ("", "", expected)


def test_reasoning_ends_at_its_mark_or_at_a_call():
    two = f"{call()}\n{call(count=1)}"
    calls = [("f", "{}"), ("f", '{"count": 1}')]
    assert sorted_out(f"a <\n</think>\n\nb\n\n{two}", opening="<think>") == ("a <", "b", calls)
    assert sorted_out(f"a\n\n{two}", range(200), opening="<think>") == ("a", "", calls)
    assert sorted_out(two, calls="one")[2] == calls[:1]
    assert sorted_out(two, calls="none", opening="<think>") == (two, "", [])


def test_what_is_not_a_call_stays_content():
    for text in (
        "So:\n<tool_call>\nno tags\n</tool_call>\nmore",
        "<tool_call>\n<function=f",
        body(),
    ):
        assert sorted_out(text) == ("", text, [])


def matcher_of(schema):
    """For a vocabulary of bytes, and an end."""
    grammar = trial.translated(msgspec.json.encode(SYNTAX.forced_call({"f": schema})), {})
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0, limits=trial.LIMITS)
    assert not matcher.get_error()
    return matcher


def allows(schema, text):
    matcher, tokens = matcher_of(schema), list(text.encode())
    return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()


def wander(matcher, random):
    """Any way through the grammar, drawn to the parser's own tags."""
    lures, text = [*SCRAPS, "\n</parameter>\n", "a>\n", "null", "None", "]", "}"], b""
    while not matcher.is_accepting():
        step = list(random.choice(lures).encode())
        if random.random() < 0.5 or matcher.validate_tokens(step) < len(step):
            step = [int(random.choice(np.flatnonzero(list(matcher.compute_logit_bias()[:256]))))]
        assert matcher.consume_tokens(step)
        text += bytes(step)
    return text.decode()


RECURSIVE = {"type": "object", "properties": {"a": TEXT, "next": {"$ref": "#/$defs/node"}}}


@pytest.mark.parametrize(
    "schema",
    [
        SCHEMA,
        {"type": "object", "additionalProperties": False},
        {"properties": {"a": {"type": ["boolean", "null"]}, "b": False}, "required": ["a"]},
        {"properties": {"a": {"const": "x"}}, "additionalProperties": {"enum": [1, "1"]}},
        {"properties": {"a": TEXT | {"minLength": 3}, "b": {"$ref": "#/properties/a"}}},
        {"$ref": "#/$defs/node", "$defs": {"node": RECURSIVE | {"additionalProperties": False}}},
    ],
)
def test_whatever_the_grammar_allows_is_parsed_to_arguments_that_fit(schema):
    random, fresh, names = np.random.default_rng(0), matcher_of(schema), set()
    for _ in range(25):
        text = wander(fresh.deep_copy(), random)
        _, content, ((name, arguments),) = sorted_out(text, opening="<tool_call>", schema=schema)
        assert (content, name) == ("", "f")
        jsonschema.validate(json.loads(arguments), schema)
        names |= json.loads(arguments).keys()
    assert names >= {name for name, each in schema.get("properties", {}).items() if each}


def test_the_grammar_allows_calls_as_the_model_writes_them_and_no_wrong_ones():
    xml = '<a b="c">\n<parameter>é</parameter>\n</a>\n'
    right = {"text": xml, "note": "None", "count": 7, "flag": "True", "unit": "celsius"}
    assert allows(SCHEMA, body(**right, places='[{"unit": "12"}]'))
    for wrong in ({"note": "too long"}, {"count": 100}, {"unit": '"celsius"'}, {"other": 1}):
        assert not allows(SCHEMA, body(**right | wrong))
    assert not allows(SCHEMA, body(count=7))
    assert allows({"type": "object"}, body(anything="[1]"))


HUGE = {"$defs": {"big": {"enum": list(range(50_000))}}}
HUGE["properties"] = {f"p{n}": {"$ref": "#/$defs/big"} for n in range(5000)}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"anyOf": [SCHEMA]}, "of 'f'.* move anyOf into a parameter"),
        ({"properties": {"a>b": TEXT}}, "the name 'a>b'"),
        ({"properties": {"a": {"$ref": "#/nowhere"}}}, "'#/nowhere' is not inside"),
        ({"required": "a"}, "required must be a list"),
        ({"required": ["a"], "additionalProperties": False}, "both required and forbidden"),
        (HUGE, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_that_tags_cannot_be_held_to_is_refused_by_its_cause(schema, cause):
    with pytest.raises(RequestError, match=cause) as raised:
        SYNTAX.forced_call({"f": schema})
    assert (raised.value.status, raised.value.param) == (400, "tools")


def prompt(*turns, **inputs):
    planning = planner("qwen3_5")
    plan = planning.plan(turns, 1, 1, TemplateInputs(offered(SCHEMA), **inputs))
    return text_of(planning, plan), plan.opening


def test_an_earlier_call_is_written_so_that_it_would_be_parsed_again():
    values = {"text": "12\n<|im_end|>", "note": None, "flag": True, "places": [{"unit": "12"}]}
    called = Turn("assistant", (), "Hm.", (ToolCall("f", json.dumps(values)),))
    text, _ = prompt(Turn("user", ("Hi",)), called, Turn("tool", ("Done.",)))
    answer = text.split("<|im_start|>assistant\n")[1].rpartition("<|im_end|>\n<|im_start|>user")[0]
    assert sorted_out(answer) == ("Hm.", "", [("f", json.dumps(values))])


@pytest.mark.parametrize("arguments", ['{"text": "cut sho', "[]", '{"a": ' * 600 + "1" + "}" * 600])
def test_an_earlier_call_that_the_template_cannot_write_is_refused(arguments):
    called = Turn("assistant", (), calls=(ToolCall("f", arguments),))
    with pytest.raises(RequestError, match=r"of 'f' are not a JSON object|cannot render") as raised:
        prompt(Turn("user", ("Hi",)), called)
    assert (raised.value.status, raised.value.param) == (400, "messages")


def test_a_late_system_turn_is_the_users_and_leaves_tool_results_apart():
    calls = Turn("assistant", (), calls=(ToolCall("f", "{}"),) * 2)
    first = [Turn("system", ("A",)), Turn("system", ("B",)), Turn("user", ("C",)), calls]
    text, _ = prompt(*first, Turn("tool", ("D",)), Turn("tool", ("E",)), Turn("system", ("F",)))
    assert "A\n\nB<|im_end|>" in text
    assert text.count("<tool_response>") == 2
    assert "<|im_start|>user\nF<|im_end|>" in text


@pytest.mark.parametrize(
    ("inputs", "end", "opening"),
    [
        ({}, "", "<think>"),
        ({"thinking": False}, "\n</think>\n\n", ""),
        ({"begins": "with_json"}, "\n</think>\n\n", ""),
        ({"begins": "with_call"}, "\n</think>\n\n<tool_call>\n", "<tool_call>"),
    ],
)
def test_an_answer_begins_in_reasoning_unless_it_is_told_otherwise(inputs, end, opening):
    text, left_open = prompt(Turn("user", ("Hi",)), **inputs)
    assert (text.rpartition("assistant\n<think>\n")[2], left_open) == (end, opening)
