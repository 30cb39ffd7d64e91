import asyncio
import logging
import socket

import aiohttp
import numpy as np
import pytest
from msgspec.structs import replace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from omnipipe.pod import tracing
from omnipipe.protocol import wire
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.exchange import (
    MOST_GAPS,
    Accepted,
    Busy,
    Data,
    End,
    Failed,
    Need,
    Offer,
    Started,
)
from omnipipe.protocol.prompt import Medium, Prompt, Sampling, Span
from omnipipe.thinker.server import exchange
from testbed.stack import free_port
from tests.thinker.client import Request, until
from tests.thinker.local import TEXT, key_of, local, picture

LENGTH = End("length")


async def get(port, path):
    async with aiohttp.ClientSession() as http, http.get(f"http://127.0.0.1:{port}{path}") as reply:
        return reply.status, await reply.text()


@pytest.mark.parametrize("token", ["", "secre", "secret ", "Secret", "sécret"])
async def test_a_wrong_token_is_refused_and_told_nothing_else(token):
    async with local() as here:
        answer = await here.wire.ask(TEXT, offer={"token": token, "fingerprint": "other"})
        assert answer.last.code == "unauthorized"
        assert here.wire.fingerprint not in answer.last.message
        assert (await here.metrics())("omnipipe_thinker_offers_total", result="refused") == 1
        assert (await here.wire.ask(TEXT)).last == LENGTH


async def test_another_model_or_wire_version_is_a_mismatch():
    async with local() as here:
        answer = await here.wire.ask(TEXT, offer={"fingerprint": "other"})
        assert answer.last.code == "fingerprint_mismatch"
        async with here.wire.connect() as (reader, writer):
            writer.write(wire.MAGIC + bytes([wire.VERSION + 1]))
            reply = await wire.Connection(reader, writer, wire.TO_PREPROCESSOR).receive()
        assert reply.code == "fingerprint_mismatch"


def with_media(*media, length=12, positions=None):
    return Prompt([5] * length, media, positions)


def square(*spans, key=b"a" * 32, shape=(1, 64, 64, 3), kind="image"):
    return Medium(key, kind, shape, tuple(Span(*span) for span in spans))


def floats(value, length=12):
    return np.full((3, length), value, "<f4").tobytes()


WRONG = {
    "the prompt has token 384": (Prompt([1, 384]), {}),
    "stop_token_ids has token 400": (TEXT.prompt, {"stop_token_ids": (400,)}),
    "logit_bias has token 400": (TEXT.prompt, {"logit_bias": {400: 1.0}}),
    "repetition_penalty": (TEXT.prompt, {"repetition_penalty": 1e-50}),
    "$.sampling.temperature": (TEXT.prompt, {"temperature": float("nan")}),
    "$.prompt.token_ids": (Prompt([]), {}),
    "over the 65536": (TEXT.prompt, {"max_tokens": 65534}),
    "past the prompt's 12": (with_media(square((9, 4, 0))), {}),
    "overlap at token 3": (with_media(square((0, 4, 0)), square((3, 4, 0), key=b"b" * 32)), {}),
    "each of its embeddings once": (with_media(square((0, 2, 0), (2, 2, 1))), {}),
    "multiples of": (with_media(square((0, 4, 0), shape=(1, 64, 65, 3))), {}),
    "takes audio of": (with_media(square((0, 4, 0), kind="audio")), {}),
    "gives 1125899906842624": (with_media(square((0, 4, 0), shape=(1, 2**30, 2**30, 3))), {}),
    "one key names": (with_media(square((0, 4, 0)), square((4, 4, 0), shape=(1, 32, 128, 3))), {}),
    "132 bytes, not 144": (with_media(square((0, 4, 0)), positions=floats(0, 11)), {}),
    "must lie from 0": (with_media(square((0, 4, 0)), positions=floats("nan")), {}),
    "without media": (with_media(positions=floats(1)), {}),
}


async def test_each_wrong_offer_is_refused_by_its_cause_and_the_next_is_served():
    async with local() as here:
        for cause, (prompt, sampling) in WRONG.items():
            last = (await here.wire.ask(Request(prompt), **sampling)).last
            assert last.code == "invalid_prompt"
            assert cause in last.message
        assert (await here.wire.ask(picture())).last == LENGTH
        assert here.holds_nothing()


async def test_a_request_that_exactly_fills_the_context_is_accepted():
    async with local() as here, here.wire.offer(TEXT, max_tokens=65533) as call:
        assert call.reply == Accepted()


async def test_wrong_data_fails_its_request_and_caches_nothing():
    question = picture()
    key, data = key_of(question), question.data[key_of(question)]
    wrong = {
        "more data came": Data(key, 0, memoryview(data + b"!")),
        "not asked for": Data(b"z" * 32, 0, memoryview(data)),
        "Offer came in place of Data": Offer("", "", "", TEXT.prompt, Sampling(1)),
    }
    async with local() as here:
        for cause, message in wrong.items():
            async with here.wire.offer(question) as call:
                assert call.reply == Accepted((key,))
                await call.connection.send(message)
                assert cause in (await call.receive()).message
        assert here.holds_nothing()


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [((0, 0), "came twice"), ((8, 5), "came twice"), (range(8, 8 * MOST_GAPS + 1, 8), "gaps")],
)
async def test_data_that_overlaps_or_is_too_scattered_fails_its_request(offsets, cause):
    question = picture()
    async with local() as here, here.wire.offer(question) as call:
        for offset in offsets:
            await call.send(key_of(question), offset, offset + 4)
        assert cause in (await call.receive()).message
        assert here.holds_nothing()


async def test_a_failure_reaches_a_peer_that_is_still_sending():
    question = picture(1024)
    async with local() as here, here.wire.offer(question) as call:
        await call.connection.send(Data(b"z" * 32, 0, memoryview(b"")))
        await call.send_missing()
        assert "not asked for" in (await call.receive()).message


async def test_sound_that_is_not_finite_is_refused():
    medium = square((0, 13, 0), kind="audio", shape=(100, 128))
    data = np.full(medium.shape, np.inf, "<f4").tobytes()
    async with local() as here:
        answer = await here.wire.ask(Request(with_media(medium, length=14), {medium.key: data}))
        assert answer.last == Failed(
            "invalid_prompt", "the audio data has values that are not finite"
        )


@pytest.mark.parametrize("frame", [b"\0\0\0\2no", b"\xff\xff\xff\xff"])
async def test_bytes_that_are_no_message_are_refused(frame):
    async with local() as here, here.wire.connect() as (reader, writer):
        writer.write(wire.PREAMBLE + frame)
        reply = await wire.Connection(reader, writer, wire.TO_PREPROCESSOR).receive()
        assert reply.code == "invalid_prompt"


async def test_a_starting_thinker_is_alive_unready_and_busy():
    async with local(warm=False) as here:
        assert await get(here.wire.port, "/healthz") == (200, "ok\n")
        assert await get(here.wire.port, "/readyz") == (503, "starting\n")
        assert (await here.wire.ask(TEXT)).last == Busy("starting", 1 / 8)
        await here.thinker.warm_up()
        assert await get(here.wire.port, "/readyz") == (200, "ok\n")


async def test_a_full_thinker_is_busy_until_a_request_ends():
    async with local(max_requests=2) as here:
        async with here.wire.offer(picture()), here.wire.offer(picture()):
            assert (await here.wire.ask(TEXT)).last == Busy("all 2 slots are taken", 0.5)
        await until(here.holds_nothing)
        assert (await here.wire.ask(TEXT)).last == LENGTH


async def test_load_is_the_greatest_share_and_leaves_out_requests_that_await_data():
    async with local() as here:
        workload = here.thinker.workload
        here.hold_towers()
        async with here.wire.offer(picture()) as small, here.wire.offer(picture(256, 64)) as large:
            assert workload.level == 0
            await small.send_missing()
            await until(lambda: workload.level == 1 / 8)
            await large.send_missing()
            await until(lambda: workload.level == (6 + 2050) / 4096)
            assert 0 < (await here.metrics())("omnipipe_load", tier="thinker") < workload.level
        await until(lambda: workload.level == 0)


async def test_with_a_metrics_port_the_work_port_speaks_no_http():
    async with local(metrics_port=(port := free_port())) as here:
        assert (await get(port, "/metrics"))[0] == 200
        with pytest.raises(aiohttp.ClientError):
            await get(here.wire.port, "/metrics")
        assert (await here.wire.ask(TEXT)).last == LENGTH


async def test_a_port_in_use_is_a_start_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(StartError, match="in use"):
        async with local(metrics_port=taken.getsockname()[1]):
            pass


async def test_an_offer_may_come_a_byte_at_a_time():
    async with local() as here, here.wire.connect() as (reader, writer):
        offer = Offer("", here.wire.fingerprint, here.wire.token, TEXT.prompt, Sampling(1))
        for byte in wire.PREAMBLE + wire.encode(offer):
            writer.write(bytes([byte]))
            await asyncio.sleep(0.001)
        assert await wire.Connection(reader, writer, wire.TO_PREPROCESSOR).receive() == Accepted()


@pytest.mark.parametrize("said", [b"", wire.MAGIC, wire.PREAMBLE, wire.PREAMBLE + b"\0\0\0\x09a"])
async def test_a_peer_that_never_finishes_its_offer_is_cut_off(monkeypatch, said):
    monkeypatch.setattr(exchange, "OFFER_SECONDS", 0.05)
    async with local() as here, here.wire.connect() as (reader, writer):
        writer.write(said)
        assert await asyncio.wait_for(reader.read(), 60) == b""


async def test_a_silent_sender_is_cut_off_and_so_is_its_silent_successor(monkeypatch):
    question = picture()
    async with local() as here, here.wire.offer(question) as first:
        async with here.wire.offer(question) as second:
            monkeypatch.setattr(exchange, "DATA_SECONDS", 0.05)
            await first.send(key_of(question), stop=10)
            assert await second.receive() == Need(key_of(question))
            for call in (first, second):
                with pytest.raises(ConnectionError):
                    await call.receive()
        assert here.holds_nothing()


async def test_a_peer_that_owes_no_data_may_be_silent(monkeypatch):
    async with local() as here, here.wire.offer(picture()) as call:
        here.hold_towers()
        monkeypatch.setattr(exchange, "DATA_SECONDS", 0.01)
        await call.send_missing()
        await asyncio.sleep(0.2)
        here.free_towers()
        assert (await call.finish()).last == LENGTH


async def test_a_peer_that_does_not_read_stops_its_answer_and_is_cut_off(monkeypatch, caplog):
    monkeypatch.setattr(exchange, "READ_SECONDS", 0.2)
    begin = exchange.Exchange.__init__

    def with_a_small_buffer(self, thinker, reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        begin(self, thinker, reader, writer)

    monkeypatch.setattr(exchange.Exchange, "__init__", with_a_small_buffer)
    async with local() as here:
        sampling = Sampling(60_000, top_logprobs=20)
        offer = Offer("", here.wire.fingerprint, here.wire.token, TEXT.prompt, sampling)
        with socket.socket() as deaf:
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            deaf.connect(("127.0.0.1", here.wire.port))
            deaf.sendall(wire.PREAMBLE + wire.encode(offer))
            await until(lambda: "silent for too long" in caplog.text)
            assert (await here.metrics())("omnipipe_engine_requests") == 0


async def test_the_request_id_and_trace_carry_on(monkeypatch):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracing, "tracer", provider.get_tracer("test"))
    ids_in_logs = []
    monkeypatch.setattr(
        logging.getLogger(exchange.__name__),
        "filters",
        [lambda _: ids_in_logs.append(exchange.logs.request_id.get())],
    )
    offer = {"request_id": "r-17", "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    async with local() as here:
        await here.wire.ask(picture(), offer=offer)
        await here.wire.ask(Request(replace(TEXT.prompt, token_ids=[999])), offer=offer)
    served, refused = spans.get_finished_spans()
    assert served.context.trace_id == int("ab" * 16, 16)
    assert served.parent.span_id == int("cd" * 8, 16)
    assert served.attributes["omnipipe.towers_seconds"] > 0
    assert (served.status.is_ok, refused.status.is_ok) == (True, False)
    assert set(ids_in_logs) == {"r-17"}


async def test_started_says_where_the_time_went():
    async with local() as here, here.wire.offer(picture()) as call:
        here.hold_towers()
        await asyncio.sleep(0.1)
        await call.send_missing()
        await until(lambda: here.thinker.workload.level)
        await asyncio.sleep(0.2)
        here.free_towers()
        assert isinstance(started := await call.receive(), Started)
        assert started.transfer_seconds >= 0.1
        assert started.encoder_seconds >= 0.2
        assert started.prefill_seconds > 0
