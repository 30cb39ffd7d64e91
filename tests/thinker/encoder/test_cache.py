import asyncio
import contextlib
import random

import pytest
from msgspec.structs import replace

from omnipipe.protocol.exchange import Accepted, Busy, End, Failed, Need, Started
from omnipipe.protocol.prompt import Prompt, Span
from omnipipe.thinker.encoder import cache
from omnipipe.thinker.errors import EngineError
from tests.thinker.client import Request, until
from tests.thinker.local import ROW_BYTES, TEXT, key_of, local, picture

PICTURE_BYTES = 4 * ROW_BYTES
LENGTH = End("length")


def together(*questions):
    media, start = [], 1
    for question in questions:
        (medium,) = question.prompt.media
        media.append(replace(medium, spans=(Span(start, medium.num_embeddings, 0),)))
        start += medium.num_embeddings + 1
    data = {key: each for question in questions for key, each in question.data.items()}
    return Request(Prompt([5] * start, tuple(media)), data)


async def missing(here, question):
    async with here.wire.offer(question) as call:
        await call.send_missing()
        assert (await call.finish()).last == LENGTH
        return call.reply.missing


async def test_a_medium_is_sent_and_encoded_once():
    old, new = picture(), picture()
    async with local() as here:
        assert await missing(here, together(old, old)) == (key_of(old),)
        assert await missing(here, together(new, old)) == (key_of(new),)
        metrics = await here.metrics()
        assert metrics("omnipipe_tower_tokens_total", kind="image") == 8
        assert metrics("omnipipe_embedding_cache_lookups_total", result="hit") == 1
        assert metrics("omnipipe_embedding_cache_lookups_total", result="miss") == 2
        assert metrics("omnipipe_embedding_cache_bytes", state="evictable") == 2 * PICTURE_BYTES


async def test_a_new_medium_asked_for_by_several_at_once_is_sent_and_encoded_once():
    question = picture(frames=6)
    async with local() as here, contextlib.AsyncExitStack() as stack:
        calls = [await stack.enter_async_context(here.wire.offer(question)) for _ in range(3)]
        assert [call.reply.missing for call in calls] == [(key_of(question),), (), ()]
        await calls[0].send_missing()
        first, *others = [await call.finish() for call in calls]
        assert [(each.ids, each.last) for each in others] == [(first.ids, LENGTH)] * 2
        assert sum(map(len, here.passes)) == 3  # its pairs of frames
        assert (await here.metrics())("omnipipe_tower_tokens_total") == 12


async def test_rows_stay_pinned_while_their_answer_is_generated():
    async with local(embedding_cache_bytes=PICTURE_BYTES) as here:
        async with here.wire.offer(picture(), 60_000) as call:
            await call.send_missing()
            assert isinstance(await call.receive(), Started)
            assert (await here.wire.ask(picture())).last.others_fit
        await until(here.holds_nothing)
        assert (await here.wire.ask(picture())).last == LENGTH


async def test_the_least_recently_used_medium_goes_first_but_never_for_its_own_prompt():
    a, b, c = picture(), picture(), picture()
    async with local(embedding_cache_bytes=2 * PICTURE_BYTES) as here:
        for question in (a, b, a, c):
            await missing(here, question)
        assert await missing(here, together(b, a)) == (key_of(b),)
        assert here.thinker.cache.evictable_bytes == 2 * PICTURE_BYTES


async def test_room_is_reserved_at_acceptance_and_freed_by_hanging_up():
    held = picture()
    async with local(embedding_cache_bytes=PICTURE_BYTES) as here:
        async with here.wire.offer(held), here.wire.offer(held) as sharing:
            assert sharing.reply == Accepted()
            assert isinstance((await here.wire.ask(picture())).last, Busy)
            assert (await here.wire.ask(TEXT)).last == LENGTH
        await until(here.holds_nothing)
        assert (await here.wire.ask(picture())).last == LENGTH


async def test_a_prompt_that_can_never_fit_fails_even_when_the_thinker_is_full():
    async with local(embedding_cache_bytes=2 * PICTURE_BYTES - 1, max_requests=1) as here:
        async with here.wire.offer(picture()):
            last = (await here.wire.ask(together(picture(), picture()))).last
        assert last.code == "invalid_prompt"
        assert "--embedding-cache-bytes" in last.message


async def test_a_held_key_cannot_be_claimed_for_another_shape():
    first, other = picture(), picture(96)
    medium = replace(other.prompt.media[0], key=key_of(first))
    async with local() as here:
        await missing(here, first)
        answer = await here.wire.ask(Request(replace(other.prompt, media=(medium,))))
        assert "one key names both" in answer.last.message


async def test_the_buffers_of_arriving_media_are_bounded(monkeypatch):
    monkeypatch.setattr(cache, "ARRIVING_BYTES", 64 * 64 * 3)
    async with local() as here, here.wire.offer(picture(128)) as alone:
        assert (await here.wire.ask(picture())).last.reason == "too many media are arriving"
        await alone.send_missing()
        await alone.finish()
        assert (await here.wire.ask(picture())).last == LENGTH


async def test_when_a_sender_goes_one_other_is_asked_and_the_answer_is_unchanged():
    question = picture(frames=6)
    key = key_of(question)
    async with local() as fresh:
        expected = await fresh.wire.ask(question, top_logprobs=0)
    async with local() as here, contextlib.AsyncExitStack() as calls:
        async with here.wire.offer(Request(question.prompt, {key: bytes(40_000)})) as sender:
            heir, other = [
                await calls.enter_async_context(here.wire.offer(question, top_logprobs=0))
                for _ in range(2)
            ]
            assert heir.reply == other.reply == Accepted()
            await sender.send(key)
            await until(lambda: here.passes)
        assert await heir.receive() == Need(key)
        await heir.send(key)
        other.question = None  # it must not be asked
        for call in (heir, other):
            assert (await call.finish()).logprobs == pytest.approx(expected.logprobs, abs=1e-5)


async def test_a_medium_that_has_arrived_outlives_its_sender():
    question = picture()
    async with local() as here, contextlib.AsyncExitStack() as calls:
        here.hold_towers()
        async with here.wire.offer(question) as sender:
            waiter = await calls.enter_async_context(here.wire.offer(Request(question.prompt)))
            await sender.send_missing()
            await until(lambda: here.thinker.workload.level == 2 / 8)
        await until(lambda: here.thinker.workload.level == 1 / 8)
        here.free_towers()
        assert (await waiter.finish()).last == LENGTH


async def test_requests_that_share_media_and_hang_up_at_random_leave_the_books_balanced():
    dice = random.Random(0)
    pool = [picture(frames=dice.choice([1, 2, 6])) for _ in range(8)]
    capacity = 10 * PICTURE_BYTES

    async def request(here, question, patience):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                last = (await here.wire.ask(question, 2)).last
                assert last == LENGTH or isinstance(last, Busy)
        books = here.thinker.cache
        assert 0 <= books.pinned_bytes <= books.pinned_bytes + books.evictable_bytes <= capacity

    async with local(embedding_cache_bytes=capacity) as here:
        for _ in range(40):
            questions = [together(*dice.choices(pool, k=2)) for _ in range(5)]
            patiences = dice.choices([0.001, 0.003, 0.01, 0.03, None], k=5)
            await asyncio.gather(*map(request, [here] * 5, questions, patiences))
        await until(here.holds_nothing)
        assert (await here.metrics())("omnipipe_thinker_requests") == 0


@pytest.mark.parametrize("arrived", [True, False])
async def test_a_request_that_joins_a_failed_encoding_gets_its_error(arrived):
    question = picture()
    (medium,) = question.prompt.media
    async with local() as here:
        with here.thinker.cache.claim([medium]) as first:
            if arrived:
                first.feed(medium.key, 0, memoryview(question.data[medium.key]))
            first.encodings[medium.key].fail(EngineError("planted"))
            late = await asyncio.wait_for(here.wire.ask(question), 30)
        assert late.last == Failed("engine_error", "planted")
        await until(here.holds_nothing)
        assert (await here.wire.ask(question)).last == LENGTH
