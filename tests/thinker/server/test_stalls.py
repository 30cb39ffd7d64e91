"""A thinker that has work and makes no progress is dead."""

import asyncio
import contextlib
import threading

import pytest

from omnipipe.protocol.exchange import Alive, End, Failed, Started
from omnipipe.protocol.prompt import Prompt
from omnipipe.thinker.engines.transformers.sequence import Sequence
from omnipipe.thinker.watchdog import stall_seconds
from tests.thinker.client import Request, until
from tests.thinker.local import TEXT, local, picture
from tests.thinker.process import ThinkerProcess
from tests.thinker.speech_oracle import chat, spoken

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def hanging(owner, method):
    original, free = getattr(owner, method), threading.Event()
    setattr(owner, method, lambda *arguments: free.wait() and original(*arguments))
    try:
        yield
    finally:
        setattr(owner, method, original)
        free.set()


def test_a_step_of_many_tokens_gets_more_time():
    assert stall_seconds(100, 1) == stall_seconds(100, 4096) == 100
    assert stall_seconds(100, 131_072) < 4


@pytest.mark.parametrize("part", ["the engine", "an encoder", "the talker"])
async def test_a_hung_part_ends_every_request(part, oracle):
    async with local(speech=part == "the talker", stall_timeout=3) as here:
        model = here.thinker.model
        hung = {
            "the engine": lambda: hanging(Sequence, "step"),
            "an encoder": lambda: hanging(model.encoders, "encode"),
            "the talker": lambda: hanging(model.speaker.talker, "step"),
        }[part]
        async with here.wire.offer(TEXT, 60_000) as running:
            assert isinstance(started := await running.receive(), Started)
            with hung():
                if part == "the talker":
                    answer = await here.wire.ask(oracle.case(*chat("speak")), 8, spoken(14))
                    assert answer.last.code == "engine_error"
                else:  # a closed connection sends it to another thinker
                    with pytest.raises(ConnectionError):
                        await here.wire.ask(picture())
                reason = f"{part} made no progress for 3 s (--stall-timeout)"
                assert (await running.finish(started)).last == Failed("engine_error", reason)
                assert here.thinker.dead == reason


async def test_a_prefill_that_outlasts_the_timeout_in_many_steps_is_no_stall(monkeypatch):
    step = Sequence.step
    settings = {"stall_timeout": 2, "engine_args": ["--chunked-prefill-size=8"]}
    async with local(**settings) as here:
        monkeypatch.setattr(
            Sequence, "step", lambda self: threading.Event().wait(0.1) or step(self)
        )
        async with here.wire.offer(Request(Prompt([9] * 240)), 1, {"alive_seconds": 0.5}) as call:
            alives = 0
            while (message := await call.receive()) == Alive():
                alives += 1
        assert isinstance(message, Started)
        assert message.prefill_seconds > 2
        assert alives
        assert not here.thinker.dead


@pytest.mark.sglang
async def test_sglang_is_dead_once_its_scheduler_freezes_but_not_in_a_long_prefill(tiny_omni):
    flags = ["--stall-timeout=4", "--context-length=4096"]
    with ThinkerProcess("sglang", "--chunked-prefill-size=16", flags=flags) as thinker:
        scheduler = thinker.scheduler()
        prefill = asyncio.create_task(thinker.wire.ask(picture(side=1024), 1))
        await until(thinker.steps)
        for _ in range(6):  # it crawls, a few steps each second
            scheduler.suspend()
            await asyncio.sleep(1)
            thinker.steps()
            scheduler.resume()
            await until(lambda: thinker.steps() or prefill.done())
        answer = await prefill
        assert answer.last == End("length")
        assert answer.started.prefill_seconds > 4

        async with thinker.wire.offer(TEXT, 4000) as running:
            started = await running.receive()
            scheduler.suspend()
            with pytest.raises(ConnectionError):
                await thinker.wire.ask(TEXT)
            assert "--stall-timeout" in (await running.finish(started)).last.message
        assert {thinker.http.get(path).status_code for path in ("/healthz", "/readyz")} == {503}
        thinker.process.terminate()
        assert thinker.process.wait(60) == 0
        assert not scheduler.is_running()
