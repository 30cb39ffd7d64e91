import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omnipipe.models.common.syntax.qwen import QwenParser
from omnipipe.preprocessor.output.delta import Delta, by_call

MARKS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
SCRAPS = [*MARKS, *'\n {}"\\<x', "<tool", '{"name": "f"', ', "arguments": ', '{"a": 1}']
HEAD = '<tool_call>\n{"name": "f", "arguments": '
CUTS = st.lists(st.integers(0, 300)) | st.just(range(300))
PROSE = st.text("ab <\n", max_size=8).map(lambda text: text.strip("\n"))
ARGUMENTS = st.dictionaries(
    st.text(max_size=3),
    st.recursive(
        st.integers() | st.lists(st.sampled_from(SCRAPS), max_size=4).map("".join),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("}"), inner),
        max_leaves=4,
    ),
    max_size=3,
).map(json.dumps)


def sorted_out(text, cuts=(), reasoning=True, calls="many", opening=""):
    parser, delta = QwenParser(reasoning, calls, opening), Delta()
    for start, end in pairwise([0, *sorted(cuts), len(text) + 300]):
        parser.add(delta, text[start:end])
    parser.add(delta, "", last=True)
    return delta.reasoning, delta.text, [call[1:] for call in by_call(delta.calls)]


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


@given(PROSE, PROSE, st.lists(st.tuples(st.sampled_from(["f", "get_x"]), ARGUMENTS)), CUTS)
def test_what_a_model_writes_comes_back_however_it_is_cut(reasoning, content, calls, cuts):
    answer = "\n".join([*filter(None, [content]), *(call(*each) for each in calls)])
    text = f"<think>\n{reasoning}\n</think>\n\n{answer}"
    assert sorted_out(text, cuts) == (reasoning, content, calls)


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from([*SCRAPS, HEAD]), max_size=14).map("".join),
    CUTS,
    st.booleans(),
    st.sampled_from(["none", "one", "many"]),
)
def test_any_text_sorts_the_same_however_it_is_cut(text, cuts, reasoning, calls):
    assert sorted_out(text, cuts, reasoning, calls) == sorted_out(text, (), reasoning, calls)


@given(st.text("<>/\n thinko_", max_size=20).filter(lambda text: "<think>" not in text), CUTS)
def test_text_with_no_markup_is_untouched(text, cuts):
    assert sorted_out(text, cuts) == ("", text, [])


@pytest.mark.parametrize(
    "text",
    [
        "So:\n<tool_call>\nnot JSON\n</tool_call>\nmore",
        '<tool_call>{"arguments": {}}</tool_call>',
        '<tool_call>{"name": 1}</tool_call>',
        '<tool_call>{"name": "\\ud800"}</tool_call>',
        "<tool_call>[]</tool_call>",
        '<tool_call>\n{"na',
        "It writes <think> first.</think>",
    ],
)
def test_what_is_not_a_call_stays_content(text):
    assert sorted_out(text) == ("", text, [])


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('<tool_call>{"arguments": {"a": "é"}, "name": "f"}</tool_call>', '{"a": "é"}'),
        ('<tool_call>{"name": "f"}</tool_call>', "{}"),
        (HEAD + '"{\\"a\\": 1}"}</tool_call>', '{"a": 1}'),
        (HEAD + '{"a": 1}\n</tool_call>', '{"a": 1}'),
        (HEAD + '{"a": 1}}', '{"a": 1}'),
        (HEAD + '{"a": "cut sho', '{"a": "cut sho'),
    ],
)
def test_a_call_that_is_written_unusually_or_cut_short_is_still_one(text, arguments):
    assert sorted_out(text) == ("", "", [("f", arguments)])


def test_arguments_are_passed_on_as_they_come():
    parser, delta = QwenParser(False, "many"), Delta()
    parser.add(delta, HEAD + '{"a": ')
    assert by_call(delta.calls) == [(0, "f", '{"a": ')]


def test_the_prompt_may_have_opened_the_markup():
    assert sorted_out("Hm.\n</think>\n\nYes.", opening="<think>") == ("Hm.", "Yes.", [])
    assert sorted_out('{"name":"f","arguments":{}}', opening="<tool_call>")[2] == [("f", "{}")]


def test_markup_that_was_not_asked_for_stays_content():
    text = f"<think>a</think>{call('f', '{}')}"
    assert sorted_out(text, reasoning=False, calls="none") == ("", text, [])
