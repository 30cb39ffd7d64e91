"""What a running thinker does with either engine, beyond the answer."""

import asyncio
import contextlib
import random
import re
import subprocess

import psutil
import pytest

from omnipipe.protocol import metrics as declared
from omnipipe.protocol.exchange import Accepted, End, Started, Tokens
from testbed import needs
from tests.thinker.client import until
from tests.thinker.local import TEXT, local, picture
from tests.thinker.oracle import agree, audio, image, video

pytestmark = pytest.mark.slow


async def test_only_the_shared_token_is_served(thinker):
    assert (await thinker.wire.ask(TEXT, offer={"token": "guess"})).last.code == "unauthorized"
    assert (await thinker.wire.ask(TEXT)).last == End("length")
    assert thinker.wire.token not in thinker.log()


async def test_each_request_that_ends_is_one_line_in_the_log(thinker):
    await thinker.wire.ask(picture(), 3, offer={"request_id": "whole"})
    await thinker.wire.ask(TEXT, 2**20, offer={"request_id": "refused"})
    async with thinker.wire.offer(picture(), offer={"request_id": "left"}):
        pass
    await until(lambda: "request=left" in thinker.log())
    line = r"INFO thinker: ended \((\w+)\) in [\d.]+ s: (.*) request=(whole|refused|left)"
    assert re.findall(line, thinker.log()) == [
        ("length", "prompt_tokens=6 media=1 completion_tokens=3", "whole"),
        ("invalid_prompt", "prompt_tokens=3 media=0 completion_tokens=0", "refused"),
        ("interrupted", "prompt_tokens=6 media=1 completion_tokens=0", "left"),
    ]


async def test_concurrent_requests_all_make_progress(thinker):
    """Each has tokens while all are still running, so none has waited for another's end."""
    await until(thinker.idle)
    async with contextlib.AsyncExitStack() as stack:
        calls = []
        for question in (TEXT, picture(), picture(frames=4), TEXT):
            calls.append(await stack.enter_async_context(thinker.wire.offer(question, 4000)))
            await calls[-1].send_missing()
        for call in calls:
            assert isinstance(await call.receive(), Started)
        for call in calls * 10:
            assert isinstance(await call.receive(), Tokens)
        assert thinker.metrics()("omnipipe_thinker_requests") == len(calls)
    await until(thinker.idle)


async def test_a_short_answer_finishes_while_a_long_one_runs(thinker):
    async with thinker.wire.offer(TEXT, 4000) as long:
        assert isinstance(await long.receive(), Started)
        assert (await thinker.wire.ask(picture())).last == End("length")
        metrics = thinker.metrics
        await until(lambda: metrics()("omnipipe_engine_requests", state="running") == 1)
        await until(lambda: metrics()("omnipipe_kv_usage_ratio") > 0)
        assert metrics()("omnipipe_load", tier="thinker") > 0
        assert isinstance(await long.receive(), Tokens)
    await until(thinker.idle)


async def test_a_hang_up_in_prefill_stops_it_and_spoils_no_later_answer(thinker, oracle):
    case = oracle.case(oracle.opening(), video(20, 16, 448), "what")
    await until(thinker.idle)
    thinker.steps()
    with thinker.held_in_prefill():
        async with thinker.wire.offer(case) as call:
            await call.send_missing()
            steps = await until(thinker.steps)
    await until(thinker.idle)
    assert sum(step[0][1] for step in steps + thinker.steps()) < len(case.prompt.token_ids)
    await agree(thinker, oracle, case)


async def test_hang_ups_at_any_stage_leave_nothing_pinned_or_running(thinker, oracle):
    dice = random.Random(1)

    async def hang_up(case, stage, delay):
        with contextlib.suppress(TimeoutError):
            async with thinker.wire.offer(case, 3000) as call:
                if not isinstance(call.reply, Accepted) or stage == "accepted":
                    return
                for key in call.reply.missing:
                    await call.send(key, stop=30_000 if stage == "sending" else None)
                if stage == "answering":
                    await asyncio.wait_for(call.receive(), 1)
                await asyncio.sleep(delay)

    cases = [
        oracle.case(oracle.opening(), image(100 + n % 9), video(100 + n, sound=audio(n % 5)))
        for n in range(24)
    ]
    stages = ["accepted", "sending", "sent", "answering"]
    for _ in range(12):
        plans = [(dice.choice(cases), dice.choice(stages), dice.random() / 20) for _ in range(8)]
        await asyncio.gather(*(hang_up(*plan) for plan in plans))
    await until(thinker.idle)
    assert "Traceback" not in thinker.log()
    for case in cases[:4]:
        await agree(thinker, oracle, case)


async def test_the_transformers_engine_queues_what_its_kv_cache_has_no_room_for():
    async with local(engine_args=["--max-total-tokens=5000"]) as here:
        assert "over the 5000" in (await here.wire.ask(TEXT, 4998)).last.message
        async with here.wire.offer(TEXT, 4997) as filling:
            await filling.receive()
            waiting = asyncio.create_task(here.wire.ask(TEXT))
            await until(lambda: here.thinker.workload.level == 2 / 8)
            metrics = await here.metrics()
            assert metrics("omnipipe_engine_requests", state="queued") == 1
            assert metrics("omnipipe_engine_queued_tokens") == 3
            assert metrics("omnipipe_kv_usage_ratio") == here.thinker.workload.level == 1
        assert (await waiting).last == End("length")


def test_the_declared_metrics_are_there_and_clean(embedded):
    text = embedded.http.get("/metrics").text
    names = "LOAD MODEL_INFO OFFERS THINKER_REQUESTS ENGINE_REQUESTS ENGINE_QUEUED_TOKENS KV_USAGE"
    for name in f"{names} EMBEDDING_CACHE EMBEDDING_CACHE_BYTES TOWER_TOKENS".split():
        assert f"\n{getattr(declared, name).name}" in text
    command = [needs.program("promtool"), "check", "metrics"]
    subprocess.run(command, input=text, text=True, check=True)


@pytest.mark.sglang
async def test_sglangs_own_series_pass_through_once_each(sglang):
    await sglang.wire.ask(TEXT)
    metrics = sglang.metrics()
    assert metrics("sglang:max_total_num_tokens") > 4096
    assert metrics("sglang:time_to_first_token_seconds_count") > 0
    lines = sglang.http.get("/metrics").text.splitlines()
    types = [line.split()[2] for line in lines if line.startswith("# TYPE")]
    assert len(types) == len(set(types))


@pytest.mark.sglang
async def test_the_scheduler_maps_the_cached_embeddings_while_it_needs_them(sglang):
    def mapped():
        return any("omnipipe-embeddings" in each.path for each in sglang.scheduler().memory_maps())

    async with sglang.wire.offer(picture(256), 3000) as call:
        await call.send_missing()
        assert isinstance(await call.receive(), Started)
        assert mapped()
    await until(sglang.idle)
    for _ in range(3):
        await sglang.wire.ask(TEXT)
    await until(lambda: not mapped())


@pytest.mark.sglang
def test_sglang_listens_on_loopback_alone(sglang):
    processes = [psutil.Process(sglang.process.pid), *sglang.children()]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
