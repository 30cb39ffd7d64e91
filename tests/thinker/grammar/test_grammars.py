"""Regex, choice, EBNF, and "a call or JSON", on real engines."""

import json
import re

import jsonschema
import numpy as np
import pytest
from transformers import AutoTokenizer

from omnipipe.models.common.qwen_tokenizer import read_tokenizer
from omnipipe.protocol.exchange import Busy, End
from omnipipe.protocol.prompt import CallsOrJson, Choice, Ebnf, Regex, Sampling
from omnipipe.thinker.errors import PromptError
from omnipipe.thinker.grammar import checker
from omnipipe.thinker.grammar.constraint import Compiler, ConstraintSpec, tokenizer_of
from testbed import tiny
from testbed.planning import at
from tests.thinker.client import until
from tests.thinker.grammar.test_schemas import NUMBER

pytestmark = pytest.mark.slow

CALL = {
    "properties": {"name": {"const": "add"}, "arguments": {"$ref": "#/$defs/number"}},
    "required": ["name", "arguments"],
    "additionalProperties": False,
    "type": "object",
    "$defs": {"number": NUMBER},
}


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(tiny.checkpoint("qwen3_omni"))


@pytest.fixture(scope="module")
def case(oracle):
    return oracle.case("Follow the grammar")


@pytest.fixture
def ask(thinker, tokenizer, case):
    async def ask(grammar, max_tokens=200, **sampling):
        sampling |= {"grammar": grammar, "stop_token_ids": (tokenizer.eos_token_id,)}
        while isinstance(
            (answer := await thinker.wire.ask(case, max_tokens, **sampling)).last, Busy
        ):
            pass
        return answer, tokenizer.decode(answer.ids[:-1])

    return ask


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        (Regex(r"^[0-9]{3}/[a-c]{1,4}$"), r"[0-9]{3}/[a-c]{1,4}"),
        (Choice(('say "yes"', "n.o", "🐈\n")), r'say "yes"|n\.o|🐈\n'),
        (Choice(("<think> a<|im_end|>",)), r"<think> a<\|im_end\|>"),
        (Ebnf('root ::= "(" item ("," item)? ")"\nitem ::= [x-z]'), r"\([x-z](,[x-z])?\)"),
        (Ebnf('start: "<" DIGITS ">"\nDIGITS: /[0-9]{2}/'), "<[0-9]{2}>"),
    ],
    ids=["regex", "choice", "marks", "gbnf", "lark"],
)
async def test_an_answer_follows_its_grammar_with_the_models_own_logprobs(
    oracle, case, ask, grammar, pattern
):
    for temperature in (0, 2, 2):
        answer, text = await ask(grammar, temperature=temperature, top_logprobs=2)
        assert answer.last == End("stop")
        assert re.fullmatch(pattern, text)
        oracle.check(case, answer)


async def test_an_answer_is_calls_or_json(tokenizer, ask):
    def grammar(separator):
        schemas = json.dumps(NUMBER), json.dumps(CALL)
        return CallsOrJson(*schemas, "<tool_call>\n", "\n</tool_call>", separator)

    opening, stop = tokenizer.convert_tokens_to_ids("<tool_call>"), tokenizer.eos_token_id
    _, text = await ask(grammar(None), logit_bias={opening: -100})
    jsonschema.validate(json.loads(text), NUMBER)
    answer, text = await ask(grammar(None), logit_bias={opening: 100, stop: -100})
    assert (answer.ids[0], answer.last) == (opening, End("stop"))
    jsonschema.validate(json.loads(re.fullmatch("<tool_call>\n(.*)\n</tool_call>", text)[1]), CALL)
    _, text = await ask(grammar("\n"), 70, logit_bias={opening: 100, stop: -100})
    assert "</tool_call>\n<tool_call>\n" in text


async def test_min_tokens_holds_until_the_grammar_allows_nothing_else(tokenizer, ask):
    eager = {"logit_bias": {tokenizer.eos_token_id: 100}}
    for least, length in ((0, 1), (3, 3), (9, 5)):
        answer, text = await ask(Regex("[0-9]{1,5}"), min_tokens=least, **eager)
        assert (len(text), answer.last) == (length, End("stop"))


async def test_a_clients_grammar_reaches_no_log_and_leaves_no_file(thinker, case, ask):
    marker = "planted_marker"
    failing = [Regex(f"({marker}"), Ebnf(f"start: <{marker}>"), Ebnf(f"root ::= {marker}")]
    for grammar in failing:
        assert (await ask(grammar))[0].last.code == "invalid_prompt"
    for schema in ({"$ref": f"https://example.com/?{marker}"}, {"$ref": "#", "title": marker}):
        while isinstance(
            last := (
                await thinker.wire.ask(case, json_schema=json.dumps(schema), stop_token_ids=(1,))
            ).last,
            Busy,
        ):
            pass
        assert last.code == "invalid_prompt"
    assert (await ask(Choice((f"{marker}\0",))))[1] == f"{marker}\0"
    await until(thinker.idle)
    assert marker not in thinker.log()
    assert not list(thinker.temporary.rglob("constraint-*"))


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        (Regex("(a"), "(?s)the regex cannot be used.*unclosed group"),
        (Regex("a(?=b)"), "(?s)the regex cannot be used.*look-around"),
        (Ebnf("root ::= missing"), "the grammar cannot be used.*missing"),
        (Ebnf(""), "the grammar cannot be used"),
        (Choice(("a" * 2**20,)), "the list of choices is over the limit"),
        (CallsOrJson("{}", '{"type": "cat"}', "<", ">"), "(?s)of a tool.*Invalid type: cat"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_bad_grammar_is_refused_by_its_cause(monkeypatch, grammar, cause):
    monkeypatch.setattr(checker, "PATIENCE_SECONDS", None)
    with pytest.raises(PromptError, match=cause):
        await checker.GrammarChecker().check(Sampling(1, grammar=grammar, stop_token_ids=(1,)))


@pytest.fixture(scope="module")
def compiler():
    return Compiler(tokenizer_of(at(tiny.checkpoint("qwen3_omni")), read_tokenizer), 512)


@pytest.mark.parametrize("text", ["<think>", "a <think> b", "end<|im_end|>", "<tts_pad><think>."])
@pytest.mark.parametrize("kind", ["choice", "regex", "gbnf", "lark", "schema"])
def test_the_text_of_an_added_token_is_spelt_in_ordinary_tokens(compiler, tokenizer, kind, text):
    quoted = json.dumps(text)
    grammar = {
        "choice": Choice((text,)),
        "regex": Regex(text.replace("|", r"\|").replace(".", r"\.")),
        "gbnf": Ebnf(f"root ::= {quoted}"),
        "lark": Ebnf(f"start: {quoted}"),
        "schema": json.dumps({"const": text}),
    }[kind]
    held, ids = compiler.compile(ConstraintSpec(grammar, (tokenizer.eos_token_id,))), []
    while not held.ended:
        ids.append(int(np.flatnonzero(np.unpackbits(held.allowed(), bitorder="little"))[-1]))
        held.accept(ids[-1])
    assert tokenizer.decode(ids[:-1]) == (quoted if kind == "schema" else text)
    assert not tokenizer.added_tokens_decoder.keys() & ids[:-1]
