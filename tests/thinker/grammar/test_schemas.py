"""Answers held to a JSON Schema, on real engines. The tiny model knows no JSON of its own."""

import asyncio
import json

import jsonschema
import pytest
from transformers import AutoTokenizer

from omnipipe.protocol.exchange import Busy, End, Tokens
from omnipipe.protocol.prompt import Sampling
from omnipipe.thinker.errors import BusyError, PromptError
from omnipipe.thinker.grammar import checker
from testbed import tiny
from tests.thinker.client import until
from tests.thinker.local import TEXT
from tests.thinker.oracle import agree, image

pytestmark = pytest.mark.slow

ANIMAL = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["cat", "dög"]},
        "name": {"type": "string", "maxLength": 6},
        "legs": {"type": "integer", "minimum": 2, "maximum": 8},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["kind", "name", "legs", "tags"],
    "additionalProperties": False,
    "$defs": {"tag": {"type": "string", "pattern": "^[a-c]{2}$"}},
}
NUMBER = {"type": "integer", "minimum": 100, "maximum": 99_999}


def chain(length):
    """References so deep that they overflow the compiler's stack."""
    links = {
        f"{n}": {"type": "array", "items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(length)
    }
    return {"$ref": "#/$defs/0", "$defs": links | {f"{length}": {"type": "null"}}}


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(tiny.checkpoint("qwen3_omni"))


@pytest.fixture
def ask(thinker, tokenizer):
    async def ask(schema, question=TEXT, max_tokens=200, **sampling):
        sampling = {"stop_token_ids": (tokenizer.eos_token_id,)} | sampling
        text = schema if isinstance(schema, str) else json.dumps(schema)
        while True:
            answer = await thinker.wire.ask(question, max_tokens, json_schema=text, **sampling)
            if not isinstance(answer.last, Busy):
                return answer

    return ask


async def test_answers_validate_beside_others_that_stay_free(thinker, oracle, tokenizer, ask):
    shown = oracle.case(oracle.opening(), image(50), "what")
    asked = [(ANIMAL, TEXT, 0), (ANIMAL, shown, 1.5), (NUMBER, TEXT, 1), (NUMBER, shown, 0)]
    _, *answers = await asyncio.gather(
        agree(thinker, oracle, shown, max_tokens=40),
        *(ask(schema, question, temperature=heat) for schema, question, heat in asked),
    )
    for (schema, _, _), answer in zip(asked, answers, strict=True):
        assert (answer.last, answer.ids[-1]) == (End("stop"), tokenizer.eos_token_id)
        jsonschema.validate(json.loads(tokenizer.decode(answer.ids[:-1])), schema)


async def test_an_answer_ends_only_when_whole_and_with_its_own_stop_token(tokenizer, ask):
    for stop in tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|box_end|>"]):
        answer = await ask(NUMBER, stop_token_ids=(stop,), logit_bias={stop: 100})
        assert (answer.last, answer.ids[-1]) == (End("stop"), stop)
        assert 100 <= json.loads(tokenizer.decode(answer.ids[:-1])) <= 999
    assert (await ask(ANIMAL, max_tokens=3)).last == End("length")


async def test_a_schema_that_would_crash_the_compiler_fails_only_its_request(thinker, ask):
    async with thinker.wire.offer(TEXT, 4000) as other:
        await other.receive()
        refused = (await ask(chain(8000))).last
        assert (refused.code, refused.message) == (
            "invalid_prompt",
            "the JSON schema cannot be used: it is too complex to compile",
        )
        assert isinstance(await other.receive(), Tokens)
    await until(thinker.idle)


async def test_a_dead_end_fails_only_its_request(ask):
    failed = (await ask({"$ref": "#"})).last
    assert failed.code == "invalid_prompt"
    assert failed.message.startswith("the answer cannot go on within the JSON schema")
    assert (await ask(NUMBER)).last == End("stop")


def sampling(schema, stops=(1,)):
    return Sampling(1, json_schema=schema, stop_token_ids=stops)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (sampling("{"), "Expecting property name"),
        (sampling("[]"), "must be a JSON object"),
        (sampling('{"const": NaN}'), "NaN is not JSON"),
        (sampling("[" * 100_000), "recursion"),
        (sampling('{"type": "cat"}'), "Invalid type: cat"),
        (sampling('{"$ref": "#/nowhere"}'), "does not exist"),
        (sampling('{"type": "integer", "minimum": 3, "maximum": 1}'), "Unsatisfiable"),
        (sampling('{"uniqueItems": true, "x-guidance": {"lenient": true}}'), "uniqueItems"),
        (sampling(" " * 2**20 + "{}"), "over the limit"),
        (sampling("{}", ()), "needs a stop token"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_schema_is_refused_by_its_cause(monkeypatch, asked, cause):
    monkeypatch.setattr(checker, "PATIENCE_SECONDS", None)
    with pytest.raises(PromptError, match=cause):
        await checker.GrammarChecker().check(asked)


async def test_a_slow_trial_makes_the_thinker_busy_and_is_not_repeated(monkeypatch):
    trials, run = [], checker._try
    monkeypatch.setattr(checker, "_try", lambda schema: (trials.append(schema), run(schema))[1])
    schemas = checker.GrammarChecker()
    monkeypatch.setattr(checker, "PATIENCE_SECONDS", 0)
    with pytest.raises(BusyError, match="still being compiled"):
        await schemas.check(sampling("{}"))
    monkeypatch.setattr(checker, "PATIENCE_SECONDS", None)
    for _ in range(2):
        await schemas.check(sampling("{}"))
    assert trials == [b'"{}"']
