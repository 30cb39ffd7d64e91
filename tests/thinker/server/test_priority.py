"""A request that needs much of a thinker's memory is overtaken only for a while."""

import asyncio

import httpx
import pytest

from omnipipe.protocol.exchange import End, NotCached
from omnipipe.thinker.server.priority import OVERTAKE_SECONDS, Priority
from omnipipe.thinker.server.workload import Needs
from testbed import tiny
from testbed.stack import Tier
from tests.thinker.client import until
from tests.thinker.local import ROW_BYTES, key_of, local, picture

LARGE, LARGER = Needs(embedding_bytes=100), Needs(embedding_bytes=200)


def test_room_is_kept_for_the_longest_waiter_while_it_is_still_offered():
    now = [100.0]
    priority = Priority(lambda: now[0])
    assert not priority.refused(b"a", OVERTAKE_SECONDS / 2, LARGE)
    assert priority.kept_from(b"small") == Needs()
    assert priority.refused(b"a", OVERTAKE_SECONDS, LARGE)
    assert (priority.kept_from(b"small"), priority.kept_from(b"a")) == (LARGE, Needs())
    assert priority.refused(b"b", 60, LARGER)
    assert not priority.refused(b"a", OVERTAKE_SECONDS + 1, LARGE)
    priority.accepted(b"small")
    assert priority.kept_from(b"a") == LARGER
    priority.accepted(b"b")
    assert priority.refused(b"a", OVERTAKE_SECONDS + 1, LARGE)
    now[0] += 5
    assert priority.kept_from(b"small") == Needs()


@pytest.mark.slow
async def test_a_medium_that_cannot_be_sent_yet_is_accepted_only_from_the_cache():
    request, unready = picture(), {"sendable": ()}
    async with local() as here:
        assert (await here.wire.ask(request, offer=unready)).last == NotCached((key_of(request),))
        assert here.holds_nothing()
        await here.wire.ask(request)
        assert (await here.wire.ask(request, offer=unready)).last == End("length")


@pytest.mark.slow
async def test_a_stream_of_small_pictures_does_not_starve_one_that_needs_the_whole_cache():
    # Here, since a GPU machine that has no PyAV must still be able to collect this file.
    from tests.preprocessor.asking import ROUTE, answered, body, new_picture, part

    async def ask(size, **fields):
        request = body(part("image", new_picture(size)), **fields)
        return answered(await http.post(ROUTE, json=request))

    async def keep_asking(tokens):
        while True:
            small.append(await ask((64, 64), max_tokens=tokens))

    small = []
    async with local(embedding_cache_bytes=64 * ROW_BYTES) as here:
        flags = [f"--thinkers=127.0.0.1:{here.wire.port}", "--served-name=omni"]
        flags += ["--thinker-token=secret", "--thinker-timeout=60", "--workers=1"]
        tier = Tier("preprocessor", tiny.checkpoint("qwen3_omni"), *flags)
        try:
            await asyncio.to_thread(tier.__enter__)
            async with httpx.AsyncClient(base_url=tier.url, trust_env=False, timeout=120) as http:
                others = [asyncio.create_task(keep_asking(20 + 7 * n)) for n in range(6)]
                await until(lambda: small)
                assert (await ask((256, 256)))["usage"]["prompt_tokens"] > 64
                before = len(small)
                await until(lambda: len(small) > before + 6)
                assert all(other.cancel() for other in others)
            assert (await here.metrics())("omnipipe_thinker_offers_total", result="busy") > 0
        finally:
            await asyncio.to_thread(tier.stop)
