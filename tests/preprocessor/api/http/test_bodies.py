"""Bodies that are costly, slow or refused early."""

import asyncio
import json
import tracemalloc

import pytest
from pydantic import ValidationError

from omnipipe.preprocessor.api.chat import schema
from omnipipe.preprocessor.api.chat.parsing import parse_chat
from omnipipe.preprocessor.api.generate import GenerateRequest
from omnipipe.preprocessor.api.http import connection as clients
from omnipipe.preprocessor.api.http import parse_cost
from omnipipe.preprocessor.api.http.connection import ClientConnection
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.units import MiB
from tests.preprocessor.api.test_parsing import HELLO, SERVED, parsed, saying

TOOL = {"type": "function", "function": {"name": "f"}}


def encoded(**fields):
    return json.dumps({"messages": HELLO} | fields).encode()


def connected(receive=None, send=None):
    async def hung_up():
        return {"type": "http.disconnect"}

    scope = {"type": "http", "headers": [], "state": {clients.ABORT: lambda: None}}
    return ClientConnection(scope, receive or hung_up, send, dict)


def test_only_bodies_of_few_values_are_parsed_on_the_event_loop():
    assert parse_cost.is_light(encoded(messages=HELLO * 300))
    assert parse_cost.is_light(encoded(**saying('Well, "yes", I said. ' * 5000)))
    assert parse_cost.is_light(encoded(prompt=[12345] * 30_000))
    for value in (1, "", "\\", {}, []):
        assert not parse_cost.is_light(encoded(messages=[value] * 50_000))


@pytest.mark.parametrize("gap", [0, 1, 4093, 4094, 4095, 4096, 20_000])
def test_marks_are_counted_once_wherever_they_lie(gap):
    text = (b'\\"' + b"A" * gap) * 5 + b'"\\\\"'
    for mark in (b'"', b'\\"', b","):
        assert parse_cost._count(text, mark) == text.count(mark)


@pytest.mark.parametrize("model", [schema.ChatRequest, GenerateRequest])
def test_no_list_reports_more_than_its_first_fault(model):
    many = [1.5] * 500
    message = {"role": "user", "content": many, "tool_calls": many}
    video = saying({"type": "video", "video": many})
    for fields in (*({name: many} for name in model.model_fields), {"messages": [message]}, video):
        with pytest.raises(ValidationError) as refusal:
            model.model_validate(fields)
        assert refusal.value.error_count() <= 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias: at most 1024"),
        ({"tools": [TOOL] * 513}, "tools: list should have at most 512"),
        (saying(*[""] * 4097), "messages[0].content: a message may have at most 4096"),
        (saying(*[""] * 1001), "messages: the messages have 1001 parts"),
    ],
    ids=["biases", "tools", "parts", "context"],
)
def test_what_a_question_keeps_is_bounded(fields, message):
    with pytest.raises(RequestError) as refusal:
        parsed(**fields)
    assert str(refusal.value).startswith(message)
    assert refusal.value.status == 400


def test_many_empty_parts_are_not_planned_on_the_event_loop():
    assert parsed().is_short
    assert not parsed(**saying(*[""] * 500)).is_short


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize("head", ["", "data:;base64,", "data:,", 'data:a"b;base64,'])
def test_the_estimate_covers_a_source_with_an_emoji(tmp_path, head, escaped):
    body = tmp_path / "body"
    fields = {"messages": HELLO, "images": head + "A" * 9 * MiB + "😀"}
    body.write_bytes(json.dumps(fields, ensure_ascii=escaped).encode())
    tracemalloc.start()
    try:
        with pytest.raises(RequestError, match="base64"):
            parse_chat(body, SERVED)
        peak = tracemalloc.get_traced_memory()[1] + body.stat().st_size
    finally:
        tracemalloc.stop()
    assert peak < parse_cost.cost_of_json(body).memory - parse_cost.cost_of_bytes(0).memory


def test_the_estimate_counts_values_but_not_an_emoji_beside_a_source(tmp_path):
    body = tmp_path / "body"
    body.write_bytes(encoded(**saying("😀"), images="A" * 9 * MiB))
    assert parse_cost.cost_of_json(body).memory < parse_cost.cost_of_bytes(10 * MiB).memory
    assert parse_cost.cost_of_json(encoded(**saying(*[""] * 200_000))).memory > 350 * MiB
    assert parse_cost.cost_of_json(encoded(prompt=[1] * 200_000)).memory < 100 * MiB


def test_a_body_is_parsed_in_the_usual_memory_only_if_that_is_enough(tmp_path):
    def attempt(**fields):
        size = (body := tmp_path / "body").write_bytes(encoded(**fields))
        memory = parse_cost.usual_cost_of_json(size).memory
        return parse_cost.parse_within(memory, lambda: "parsed", body), memory

    assert attempt(**saying("😀"), images="A" * 9 * MiB)[0] == "parsed"
    for heavy in (saying(*[""] * 20_000), {"images": "A" * 9 * MiB + "😀"}):
        cost, memory = attempt(**heavy)
        assert cost.memory > memory


@pytest.mark.parametrize("endless", [False, True])
def test_an_early_error_goes_out_at_once_but_ends_after_the_body(monkeypatch, endless):
    monkeypatch.setattr(clients, "LINGER_SECONDS", 0.05 if endless else 60)
    seen = []

    async def receive():
        await asyncio.sleep(0)
        seen.append("read")
        return {"type": "http.request", "more_body": endless or seen.count("read") < 3}

    async def send(message):
        seen.append(message.get("status") or ("more" if message["more_body"] else "end"))

    async def refuse():
        client = connected(receive, send)
        await client.fail(RequestError("no", "invalid_api_key", 401))
        assert client.lingers
        await client.linger()

    asyncio.run(refuse())
    assert seen == [401, "more", *["read"] * (len(seen) - 3 if endless else 3), "end"]


def test_a_trickled_body_is_given_up(monkeypatch):
    monkeypatch.setattr(clients, "SILENCE_SECONDS", 0.2)

    async def receive():
        await asyncio.sleep(0.02)
        return {"type": "http.request", "body": b" ", "more_body": True}

    async def read():
        return [chunk async for chunk in connected(receive).body(100)]

    with pytest.raises(RequestError) as refusal:
        asyncio.run(read())
    assert refusal.value.status == 408
