"""Calls that are cut, and calls of strict tools."""

import asyncio
import json

import openai
import pytest

from omnipipe.preprocessor.api.chat.reply import ChatReply
from omnipipe.preprocessor.api.common.served_model import ReplyOptions
from omnipipe.preprocessor.output import strict_tools
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.protocol.errors import RequestError
from tests.preprocessor.api.test_constraints import TOOL, Trip, parsed
from tests.preprocessor.api.test_parsing import SERVED
from tests.preprocessor.api.test_replies import PLAN
from tests.preprocessor.output.test_detokenizer import TOKENIZER, written

TRIP = openai.pydantic_function_tool(Trip)
FITS = '{"to": {"city": "Oslo"}, "soon": true}'


class Inline:
    async def run(self, call, _):
        return call()


def calling(arguments, name="Trip"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def answer(text, stops=()):
    return written(TOKENIZER.encode(text).ids, stops, calls="many")


def check(delta, *tools):
    calls = strict_tools.StrictCalls(parsed(tools=tools).strict_tools)
    calls.add(delta)
    asyncio.run(calls.check(delta, Inline()))


def taking(parameters):
    return TOOL | {"function": {"name": "f", "strict": True, "parameters": parameters}}


@pytest.mark.parametrize(("stop", "reason"), [("slo", "stop"), ("END", "tool_calls")])
def test_only_a_complete_call_finishes_as_one(stop, reason):
    reply = ChatReply(None, SERVED, TokenBytes(TOKENIZER), ReplyOptions(), None, None)
    reply.expect([PLAN])
    asyncio.run(reply.add(0, answer(calling(FITS) + "END", [stop])))
    assert reply.whole()["choices"][0]["finish_reason"] == reason


def test_calls_that_fit_or_are_not_strict_or_ran_out_of_tokens_pass():
    text = calling(FITS) + calling('{"any": 1}', "f") + calling(FITS).partition("slo")[0]
    check(answer(text), TRIP, TOOL)


@pytest.mark.parametrize(
    ("arguments", "stops", "why"),
    [
        (FITS.replace("Oslo", "Rome"), (), r"at \$.to.city, 'Rome' is not one of"),
        ('{"soon": true}', (), "'to' is a required property"),
        ('{"soon": NaN}', (), "malformed"),
        (FITS, ["slo"], "truncated"),
    ],
)
def test_a_strict_call_that_does_not_fit_is_an_error(arguments, stops, why):
    with pytest.raises(RequestError, match=why) as refusal:
        check(answer(calling(FITS.replace("Oslo", "Lima")) + calling(arguments), stops), TRIP)
    assert (refusal.value.status, refusal.value.code) == (422, "invalid_tool_call")


@pytest.mark.parametrize(
    ("parameters", "why"),
    [
        ({"type": "colour"}, "cannot be checked"),
        ({"$schema": []}, "cannot be checked"),
        ({"$ref": "#"}, "without end"),
        ({"$ref": "#/$defs/absent"}, "is not inside it"),
        ({"properties": {"a": {"pattern": "^(a+)+$"}}}, "took over"),
    ],
)
def test_a_schema_that_cannot_be_checked_is_the_clients_fault(monkeypatch, parameters, why):
    if why == "took over":
        monkeypatch.setattr(strict_tools, "CPU_SECONDS", 0.1)
    with pytest.raises(RequestError, match=why) as refusal:
        check(answer(calling(json.dumps({"a": "a" * 60 + "!"}), "f")), taking(parameters))
    assert (refusal.value.status, refusal.value.param) == (400, "tools")


def test_a_reference_to_another_document_is_not_followed(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    with pytest.raises(RequestError, match="is not inside it"):
        check(answer(calling("{}", "f")), taking({"$ref": other.as_uri()}))
