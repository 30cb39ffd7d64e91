"""Gemma 4's tool calls and reasoning: parsed, held to their schemas, and written into prompts."""

import json
from functools import cache
from itertools import pairwise

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import ImageProbe
from omnipipe.models.gemma4.syntax import TOKENS, Gemma4Syntax
from omnipipe.preprocessor.output.delta import Delta, by_call
from omnipipe.preprocessor.output.detokenizer import Detokenizer, DetokenizerOptions, TokenBytes
from omnipipe.prompt.conversation import RawPrompt, TemplateInputs, ToolCall, Turn
from omnipipe.prompt.tokenizer import read_tokenizer_json
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Tokens
from testbed import tiny
from testbed.planning import at, attach, planner, text_of

SYNTAX, Q, TEXT = Gemma4Syntax(), '<|"|>', {"type": "string"}
HEAD, END, THINK = "<|tool_call>call:f", "<tool_call|>", "<|channel>thought\n"
OFFERED = (json.dumps({"type": "function", "function": {"name": "f"}}),)
SCRAPS = [*TOKENS, HEAD + "{", THINK, "<", "<|", "true", "1", "a:", *'{}[],:\n "\\é']
CUTS = st.lists(st.integers(0, 300)) | st.just(range(300))
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def sorted_out(text, cuts=(), calls="many", opening=""):
    parser, delta = SYNTAX.parser(True, calls, opening), Delta()
    for start, end in pairwise([0, *sorted(cuts), len(text) + 300]):
        parser.add(delta, text[start:end])
    parser.add(delta, "", last=True)
    return delta.reasoning, delta.text, [each[1:] for each in by_call(delta.calls)]


def prompt(*turns, checkpoint="gemma4", tools=OFFERED, **inputs):
    plan = planner(checkpoint).plan(turns, 1, 1, TemplateInputs(tools, **inputs))
    return text_of(planner(checkpoint), plan), plan.opening


words = st.text(st.sampled_from('ab <>|"\\\n{},:é🐈'), max_size=6).filter(lambda t: Q not in t)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | words
keys = st.text("abZ_-.1", min_size=1, max_size=3)
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=3), max_leaves=6
)


@seeded
@given(st.dictionaries(keys, values, max_size=3), CUTS)
def test_a_call_that_the_template_writes_is_read_back(arguments, cuts):
    text, _ = prompt(Turn("assistant", (), calls=(ToolCall("f", json.dumps(arguments)),)))
    ((name, read),) = sorted_out(text[text.index(HEAD) :], cuts)[2]
    assert (name, json.loads(read)) == ("f", arguments)


@seeded
@given(
    st.lists(st.sampled_from(SCRAPS), max_size=16).map("".join),
    CUTS,
    st.sampled_from(["none", "one", "many"]),
    st.sampled_from(["", THINK, HEAD + "{", HEAD + "{a:" + Q]),
)
def test_any_text_sorts_the_same_however_it_is_cut_and_an_ended_call_is_json(
    text, cuts, calls, opening
):
    whole = sorted_out(opening + text + END, (), calls)
    assert sorted_out(opening + text + END, cuts, calls) == whole
    assert all(isinstance(json.loads(arguments), dict) for _, arguments in whole[2])


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("{ city : New York , days: 007,}", {"city": "New York", "days": "007"}),
        ("{a:None,b:True,c:[1,],d:}", {"a": None, "b": True, "c": [1], "d": None}),
        (f'{{{Q}a:b{Q}:"\\u00e9\\n","c":"\\ud800"}}', {"a:b": "é\n", "c": "\\ud800"}),
        (f"{{a:[{{b:{Q}unclosed", {"a": [{"b": "unclosed"}]}),
        ("{a:1}}}", {"a": 1}),
    ],
)
def test_a_call_that_strays_from_the_syntax_is_still_one(written, expected):
    reasoning, text, [(_, arguments)] = sorted_out(HEAD + written + END, range(100))
    assert (reasoning, text, json.loads(arguments)) == ("", "", expected)


def test_a_string_is_passed_on_as_it_comes_and_a_call_that_is_cut_says_so():
    parser, delta = SYNTAX.parser(False, "many"), Delta()
    parser.add(delta, f'{HEAD}{{count:3,text:{Q}"Hi<|')
    assert by_call(delta.calls) == [(0, "f", '{"count": 3, "text": "\\"Hi')]
    assert parser.in_arguments
    parser.add(delta, '"|>}')
    assert json.loads(by_call(delta.calls)[0].arguments) == {"count": 3, "text": '"Hi'}
    assert not parser.in_arguments


def test_reasoning_ends_at_its_mark_or_at_a_call():
    two, calls = f"{HEAD}{{}}{END}{HEAD}{{a:1}}{END}", [("f", "{}"), ("f", '{"a": 1}')]
    assert sorted_out(f"{THINK}a <\n<channel|>b{two}") == ("a <", "b", calls)
    assert sorted_out(f"{THINK}a\n{two}", range(200)) == ("a", "", calls)
    assert sorted_out(f"{THINK}<channel|>b") == ("", "b", [])
    assert sorted_out(two, calls="one")[2] == calls[:1]
    assert sorted_out(f"a<|tool_call>b{END}c") == ("", f"a<|tool_call>b{END}c", [])


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"reasoning": True, "calls": "many"}, ("a", "b", 1)), ({}, ("", "thought\nabcall:f{}", 0))],
)
def test_the_marks_are_shown_only_to_a_parser_that_looks_for_them(options, expected):
    planning, shown = planner("gemma4"), DetokenizerOptions(**options)
    text = RawPrompt("prompt", f"{THINK}a<channel|>b<|think|>{HEAD}{{}}{END}")
    parser = SYNTAX.parser(shown.reasoning, shown.calls)
    vocabulary, marks = TokenBytes(planning.tokenizer), planning.capabilities.parsed_tokens
    detokenizer = Detokenizer(vocabulary, (), (), shown, parser, parsed_tokens=marks)
    delta = detokenizer.write(Tokens(planning.plan_raw(text, (), 1, 1).prompt.token_ids))
    assert (delta.reasoning, delta.text, len(by_call(delta.calls))) == expected


ASKED = Turn("user", ("Why?",))
CALLS = (ToolCall("f", '{"b": [1], "a": "x"}'), ToolCall("g", "{}"))
RESULTS = (Turn("tool", ("One.",)), Turn("tool", ("Two.",)))


def test_each_result_is_named_after_its_own_call_and_the_model_goes_on_with_its_turn():
    text, opening = prompt(ASKED, Turn("assistant", (), "Hm.", CALLS), *RESULTS)
    assert opening == ""
    assert text.endswith(
        f"<|turn>model\n{THINK}Hm.\n<channel|>"
        f"{HEAD}{{a:{Q}x{Q},b:[1]}}{END}<|tool_call>call:g{{}}{END}"
        f"<|tool_response>response:f{{value:{Q}One.{Q}}}<tool_response|>"
        f"<|tool_response>response:g{{value:{Q}Two.{Q}}}<tool_response|>"
    )


@pytest.mark.parametrize(
    ("said", "inputs", "end", "opening"),
    [
        ((), {"thinking": True}, f"<tool_response|>{THINK}", THINK.strip()),
        ((), {"thinking": True, "begins": "with_json"}, f"|>{THINK}<channel|>", ""),
        ((), {"thinking": True, "begins": "with_call"}, "\n<channel|><|tool_call>", "<|tool_call>"),
        (("So.",), {}, "So.<turn|>\n<|turn>model\n", ""),
        (("So.",), {"thinking": True}, f"So.<turn|>\n<|turn>model\n{THINK}", THINK.strip()),
    ],
)
def test_the_answer_after_a_result_begins_as_asked(said, inputs, end, opening):
    text, opened = prompt(ASKED, Turn("assistant", said, calls=CALLS), *RESULTS, **inputs)
    assert (text[-len(end) :], opened) == (end, opening)


def test_a_result_that_follows_no_call_is_kept_and_so_is_its_picture():
    assert "<|turn>user\nOne.<turn|>" in prompt(ASKED, RESULTS[0])[0]
    seen = Turn("tool", ("Here.", attach(ImageProbe(64, 64))))
    assert "<tool_response|><|image><|" in prompt(Turn("assistant", (), calls=CALLS), seen)[0]


def test_a_mark_that_a_client_types_stays_text():
    def marks(word):
        call = ToolCall("f", json.dumps({"a": word}))
        turns = [Turn("user", (word,)), Turn("assistant", (), word, (call,)), Turn("tool", (word,))]
        plan, tokenizer = planner("gemma4").plan(turns, 1, 1), planner("gemma4").tokenizer
        return [i for i in plan.prompt.token_ids if tokenizer.id_to_token(i) in TOKENS]

    assert marks("".join(TOKENS)) == marks("x") != []


def closed(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


SHORT, SMALL = TEXT | {"maxLength": 3}, {"type": "integer", "minimum": 1, "maximum": 9}
UNIT = {"$ref": "#/$defs/unit"}
DEFINED = {"$defs": {"unit": {"type": "string", "enum": ["c", "", "12"]}}}
NODE = closed(next={"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]})
SCHEMAS = {
    "optional keys": closed(["b"], c=SMALL, b=SHORT, ab={"type": "boolean"}, a=UNIT) | DEFINED,
    "odd keys": closed(["a b"], **{"a b": SMALL, 'c:"': SHORT, "é": {"const": Q}, "no": False}),
    "arrays": closed(
        "ab",
        a={"type": "array", "items": closed(u=UNIT), "minItems": 1, "maxItems": 3},
        b={"type": "array", "items": SHORT | {"minLength": 2}, "maxItems": 1},
    )
    | DEFINED,
    "alternatives": closed(
        "abc",
        a={"anyOf": [SHORT, SMALL, {"type": "null"}, closed(x=SMALL)]},
        b={"type": ["string", "null"], "enum": ["x", None]},
        c={"type": ["integer", "string"], "maxLength": 2, "minimum": 0, "maximum": 5},
    ),
    "parts in JSON": closed(
        "abc",
        a=TEXT | {"pattern": "^[0-9]{3}$"},
        b={"enum": [1, "x", {"y": [2]}]},
        c={"type": "array", "prefixItems": [UNIT], "items": False},
    )
    | DEFINED,
    "recursion": {"type": "object", "$ref": "#/$defs/node", "$defs": {"node": NODE}},
    "none": {"type": "object", "additionalProperties": False},
    "all in JSON": {"type": "object", "anyOf": [closed("a", a=SMALL) | {"maxProperties": 1}]},
}


@cache
def compiler():
    from omnipipe.thinker.grammar.constraint import Compiler, tokenizer_of

    return Compiler(tokenizer_of(at(tiny.checkpoint("gemma4")), read_tokenizer_json), 512)


def constraint(grammar):
    from omnipipe.thinker.grammar.constraint import ConstraintSpec

    return compiler().compile(ConstraintSpec(grammar, planner("gemma4").stop_token_ids))


def allowed(held):
    return np.flatnonzero(np.unpackbits(held.allowed(), bitorder="little"))


def random_answer(grammar, seed):
    held, random, ids = constraint(grammar), np.random.default_rng(seed), []
    while not held.ended:
        ids.append(int(random.choice(allowed(held))))
        held.accept(ids[-1])
    return TokenBytes(planner("gemma4").tokenizer).text_of(ids[:-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEMAS)
def test_whatever_a_forced_call_may_be_fits_its_schema(name):
    grammar, seen = SYNTAX.forced_call({"f": SCHEMAS[name], "ff": SCHEMAS["none"]}), set()
    for seed in range(40):
        answer = random_answer(grammar, seed)
        reasoning, text, [(called, arguments)] = sorted_out(answer, opening="<|tool_call>")
        jsonschema.validate(json.loads(arguments), SCHEMAS[name if called == "f" else "none"])
        assert reasoning == text == ""
        seen.add((called, arguments))
    assert len(seen) > (1 if name == "none" else 3)


@pytest.mark.slow
def test_a_forced_call_may_be_written_just_as_the_template_writes_it():
    arguments = {"z": ["", 'a "b"\n'], "Unit": "c", "a": {"n": -1.5, "m": None}}
    schema = DEFINED | closed(
        z={"type": "array", "items": TEXT},
        Unit=UNIT,
        left_out=TEXT,
        a=closed(n={"type": "number"}, m={"anyOf": [TEXT, {"type": "null"}]}),
    )
    text, _ = prompt(Turn("assistant", (), calls=(ToolCall("f", json.dumps(arguments)),) * 2))
    calls = RawPrompt("prompt", text[text.index(HEAD) :])  # and the stop token that follows them
    held = constraint(SYNTAX.calls_or_json({"f": schema}, json.dumps(SMALL), "many"))
    for token in planner("gemma4").plan_raw(calls, (), 1, 1).prompt.token_ids[1:]:
        assert token in allowed(held)
        held.accept(token)
    assert held.ended


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (closed(a={"$ref": "https://example.com/a"}), "is not inside them"),
        (closed("a", a=False), "a value that nothing fits"),
        (closed(a={"const": f"x{END}"}), "would end the call"),
        (
            closed(**{f"k{n}": UNIT | {"minLength": n} for n in range(99)})
            | {"$defs": {"unit": TEXT | {"description": "x" * 20_000}}},
            "over the limit",
        ),
    ],
)
def test_parameters_that_no_grammar_can_hold_are_refused(schema, why):
    with pytest.raises(RequestError, match=why):
        SYNTAX.forced_call({"f": schema})
