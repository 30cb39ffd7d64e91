"""A call whose schema has, as text, something that is also one of the model's added tokens."""

import json
from functools import cache

import numpy as np
import pytest

from omnipipe.models.common.qwen_tokenizer import read_tokenizer
from omnipipe.models.common.syntax.qwen import QwenSyntax
from omnipipe.models.gemma4.syntax import Gemma4Syntax
from omnipipe.models.qwen3_5.syntax import Qwen35Syntax
from omnipipe.preprocessor.output.delta import Delta, by_call
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.thinker.grammar.constraint import Compiler, ConstraintSpec, tokenizer_of
from testbed import tiny
from testbed.planning import at, planner

pytestmark = pytest.mark.slow

SYNTAXES = {"qwen3_omni": QwenSyntax(), "qwen3_5": Qwen35Syntax(), "gemma4": Gemma4Syntax()}
CASES = [
    ("qwen3_omni", {"a": "x <think>"}),
    ("qwen3_omni", {"</tool_call>": "x"}),
    ("qwen3_5", {"a": "<think>"}),
    ("qwen3_5", {"a": "x </tool_call>"}),
    ("qwen3_5", {"a": ["<|im_end|>"]}),
    ("gemma4", {"a": "x <|channel>"}),
    ("gemma4", {"<|channel>": "x"}),
    ("gemma4", {"a": ["<|channel>"]}),
]
LOWEST, HIGHEST = 0, -1


@cache
def compiler(name):
    return Compiler(tokenizer_of(at(tiny.checkpoint(name)), read_tokenizer), 512)


def only(arguments):
    """The schema that nothing else fits."""
    properties = {key: {"enum": [value]} for key, value in arguments.items()}
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": list(properties)}


def answer(name, grammar, pick):
    """Takes the lowest or the highest token allowed. A call's mark is higher than a brace."""
    held, ids = compiler(name).compile(ConstraintSpec(grammar, planner(name).stop_token_ids)), []
    while not held.ended:
        ids.append(int(np.flatnonzero(np.unpackbits(held.allowed(), bitorder="little"))[pick]))
        held.accept(ids[-1])
    return TokenBytes(planner(name).tokenizer).text_of(ids[:-1])


def calls_in(name, text, tools):
    offered = [json.dumps({"function": {"name": "f", "parameters": tools["f"]}})]
    parser, delta = SYNTAXES[name].parser(False, "one", "", offered), Delta()
    parser.add(delta, text, last=True)
    return [json.loads(arguments) for *_, arguments in by_call(delta.calls)]


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=str)
def test_a_forced_call_spells_it(name, arguments):
    syntax, tools = SYNTAXES[name], {"f": only(arguments)}
    text = answer(name, syntax.forced_call(tools), HIGHEST)
    assert calls_in(name, syntax.parser.call + text, tools) == [arguments]


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=str)
def test_a_call_in_place_of_json_spells_it(name, arguments):
    tools = {"f": only(arguments)}
    grammar = SYNTAXES[name].calls_or_json(tools, json.dumps(only({})), "one")
    assert calls_in(name, answer(name, grammar, HIGHEST), tools) == [arguments]


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=str)
def test_json_in_place_of_a_call_spells_it(name, arguments):
    grammar = SYNTAXES[name].calls_or_json({"f": only({})}, json.dumps(only(arguments)), "one")
    assert json.loads(answer(name, grammar, LOWEST)) == arguments


def test_it_is_found_in_a_schema_that_escapes_angle_brackets():
    schema = r'{"const": "\u003cthink\u003e"}'
    assert answer("qwen3_omni", schema, HIGHEST) == '"<think>"'
