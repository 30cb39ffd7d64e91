"""Thinkers that prefill one token a step and cache no prefix. Each one's last test ends it."""

import os
import signal
from collections import Counter

import pytest

from omnipipe.protocol.exchange import Busy, End, Started, Tokens
from tests.thinker.client import until
from tests.thinker.local import TEXT, picture
from tests.thinker.oracle import DisagreementError, agree, agree_together, audio, image, video
from tests.thinker.process import RETRACTING, ThinkerProcess

pytestmark = pytest.mark.slow

FAULTS = ["rows shifted", "rows from zero", "deepstack dropped", "positions flat"]


async def one_token_a_step(thinker, oracle):
    case = oracle.case("a", image(1, 64, 64), video(1, 4, 64, sound=audio(1, 1.5)), "b", fps=1.7)
    thinker.steps()
    await agree(thinker, oracle, case)
    assert thinker.steps() == [[[at, 1, 3]] for at in range(len(case.prompt.token_ids))]


async def retraction(thinker, oracle):
    cases = [oracle.case("a", image(2, 64, 96)), oracle.case("b", video(2, 4, 64), fps=1.7)]
    thinker.steps()
    await agree_together(thinker, oracle, cases, max_tokens=8)
    prefills = Counter(at for step in thinker.steps() for at, _, _ in step)
    assert prefills[3] > len(cases)  # the fourth token of each is a medium's


class TestEmbedded:
    @pytest.fixture(scope="class")
    @classmethod
    def thinker(cls):
        flags = ["--drain-delay=2"]
        with ThinkerProcess("transformers", "--chunked-prefill-size=1", flags=flags) as process:
            yield process

    async def test_a_window_may_be_one_token(self, thinker, oracle):
        await one_token_a_step(thinker, oracle)

    @pytest.mark.parametrize("fault", FAULTS)
    async def test_a_planted_fault_is_caught(self, thinker, oracle, fault):
        with thinker.fault(fault), pytest.raises(DisagreementError):
            await one_token_a_step(thinker, oracle)

    async def test_an_error_in_a_step_fails_only_its_request(self, thinker):
        async with thinker.wire.offer(TEXT, 4000) as other:
            await other.receive()
            with thinker.fault("crash with a large medium"):
                assert (await thinker.wire.ask(picture(256))).last.code == "engine_error"
            assert isinstance(await other.receive(), Tokens)
        assert (await thinker.wire.ask(picture())).last == End("length")

    async def test_sigterm_drains(self, thinker):
        async with thinker.wire.offer(picture()) as call:
            thinker.process.terminate()
            await until(lambda: thinker.http.get("/readyz").text == "draining\n")
            while (last := (await thinker.wire.ask(TEXT)).last) == End("length"):
                pass
            assert last.reason == "draining"
            assert thinker.http.get("/healthz").status_code == 200
            await call.send_missing()
            assert (await call.finish()).last == End("length")
        await until(lambda: thinker.process.poll() is not None)
        assert thinker.process.returncode == 0


@pytest.mark.sglang
class TestSGLang:
    @pytest.fixture(scope="class")
    @classmethod
    def thinker(cls):
        arguments = ["--chunked-prefill-size=1", "--disable-radix-cache"]
        flags = ["--context-length=4096", "--embedding-cache-bytes=1Mi"]
        with ThinkerProcess("sglang", *arguments, flags=flags, env=RETRACTING) as process:
            yield process

    async def test_a_window_may_be_one_token(self, thinker, oracle):
        await one_token_a_step(thinker, oracle)

    async def test_a_retracted_request_has_its_embeddings_again(self, thinker, oracle):
        await retraction(thinker, oracle)

    @pytest.mark.parametrize("scenario", [one_token_a_step, retraction])
    @pytest.mark.parametrize("fault", FAULTS)
    async def test_a_planted_fault_is_caught(self, thinker, oracle, scenario, fault):
        with thinker.fault(fault), pytest.raises(DisagreementError):
            await scenario(thinker, oracle)

    async def test_a_dead_scheduler_fails_liveness_and_its_requests(self, thinker):
        async with thinker.wire.offer(TEXT, 4000) as streaming:
            assert isinstance(started := await streaming.receive(), Started)
            with thinker.fault("crash with a large medium"), pytest.raises(ConnectionError):
                await thinker.wire.ask(picture(256))  # so that it is tried elsewhere
            assert (await streaming.finish(started)).last.code == "engine_error"
        health = thinker.http.get("/healthz")
        assert (health.status_code, thinker.http.get("/readyz").status_code) == (503, 503)
        assert health.text == "SGLang's scheduler has died: RuntimeError: a planted crash\n"
        assert isinstance((await thinker.wire.ask(TEXT)).last, Busy)
        assert thinker.idle()
        os.kill(thinker.process.pid, signal.SIGTERM)
        await until(lambda: thinker.process.poll() is not None)
