import asyncio
import contextlib

import numpy as np
import pytest
import torch

from omnipipe.protocol.exchange import End, Failed
from omnipipe.protocol.prompt import Medium, Span
from omnipipe.thinker.encoder import queue as encoder_queue
from omnipipe.thinker.encoder.encoding import Encoding
from tests.thinker.client import Request, until
from tests.thinker.local import TEXT, key_of, local, picture

LENGTH = End("length")
PAIR_BYTES = 2 * 64 * 64 * 3


@pytest.fixture(autouse=True)
def passes_bounded_by_tokens_alone(monkeypatch):
    monkeypatch.setattr(encoder_queue, "PASS_SECONDS", 10**6)


@contextlib.asynccontextmanager
async def queued_behind_a_pass(here, requests):
    """Calls whose data have all arrived while the encoders were busy with something else."""
    await here.wire.ask(picture())
    here.hold_towers()
    here.passes.clear()
    async with contextlib.AsyncExitStack() as stack:
        calls = []
        for request in (picture(32), *requests):
            calls.append(await stack.enter_async_context(here.wire.offer(request)))
            await calls[-1].send_missing()
            await until(lambda: here.passes and here.thinker.workload.level >= len(calls) / 8)
        here.free_towers()
        yield calls[1:]


async def test_segments_are_encoded_as_they_arrive():
    request = picture(frames=6)
    async with local() as here, here.wire.offer(request) as call:
        await call.send(key_of(request), stop=PAIR_BYTES + 7)
        assert await until(lambda: here.passes) == [[(2, 64, 64, 3)]]
        await call.send(key_of(request), start=PAIR_BYTES + 7)
        assert (await call.finish()).last == LENGTH


@pytest.mark.parametrize(
    ("frames", "cuts"), [(10, [10]), (1599, [1599]), (1600, [800, 800]), (2410, [800, 800, 810])]
)
@pytest.mark.parametrize("order", [range(7), (6, 3, 0, 5, 1, 4, 2)], ids=["in order", "shuffled"])
async def test_segments_give_the_embeddings_of_the_whole_medium(frames, cuts, order):
    data = torch.randn(frames, 128, generator=torch.Generator().manual_seed(0))
    async with local() as here:
        encoders = here.thinker.model.encoders
    (whole,) = encoders.encode("audio", [data])
    medium = Medium(bytes(32), "audio", (frames, 128), (Span(0, len(whole), 0),))
    encoding = Encoding(medium, encoders, torch.empty_like(whole), lambda: None)
    chunks = np.array_split(data.numpy().view(np.uint8).ravel(), 7)
    offsets = np.cumsum([0, *map(len, chunks)]).tolist()
    segments = [each for at in order for each in encoding.feed(offsets[at], chunks[at].data)]
    assert encoding.arrived
    assert sorted(len(segment.data) for segment in segments) == cuts
    for segment in segments:
        segment.embeddings.copy_(encoders.encode("audio", [segment.data])[0])
    torch.testing.assert_close(encoding.embeddings, whole, atol=1e-4, rtol=0)


async def test_requests_share_passes_within_the_token_budget():
    requests = [picture(64), picture(96), picture(64), picture(160)]
    async with local(tower_batch_tokens=16) as here, queued_behind_a_pass(here, requests) as calls:
        for call in calls:
            assert (await call.finish()).last == LENGTH
        sides = [[shape[1] for shape in shapes] for shapes in here.passes[1:]]
        assert sides == [[64, 96], [64], [160]]


async def test_slow_encoders_take_one_segment_a_pass(monkeypatch):
    monkeypatch.setattr(encoder_queue, "PASS_SECONDS", 1e-9)
    async with local() as here, queued_behind_a_pass(here, [picture(), picture()]) as calls:
        for call in calls:
            await call.finish()
        assert [len(shapes) for shapes in here.passes] == [1, 1, 1]


async def test_a_photo_waits_for_one_pass_of_a_long_video_and_text_for_none():
    async with local(tower_batch_tokens=8) as here:
        here.hold_towers()
        async with (
            here.wire.offer(picture(frames=40)) as video,
            here.wire.offer(picture()) as photo,
        ):
            await video.send_missing()
            await until(lambda: here.passes and here.thinker.workload.level == 1 / 8)
            await photo.send_missing()
            await until(lambda: here.thinker.workload.level == 2 / 8)
            assert (await here.wire.ask(TEXT)).last == LENGTH
            here.gate.release(2)
            assert (await photo.finish()).last == LENGTH
            here.free_towers()
            assert (await video.finish()).last == LENGTH


async def test_the_engine_keeps_stepping_throughout_a_pass_of_the_encoders():
    async with local() as here, here.wire.offer(TEXT, 60_000) as stream:
        here.hold_towers()
        async with here.wire.offer(picture(frames=40)) as video:
            await video.send_missing()
            await until(lambda: here.passes)
            (sequence,) = here.thinker.model.engine._running
            before = sequence.computed
            while sequence.computed < before + 20:
                await stream.receive()
            assert len(here.passes) == 1


async def test_data_that_awaits_the_encoders_is_bounded_but_a_newcomer_gets_in(monkeypatch):
    monkeypatch.setattr(encoder_queue, "QUEUED_BYTES", 2 * PAIR_BYTES)
    request = picture(frames=40)
    async with local() as here, here.wire.offer(request) as video:
        queue = here.thinker.encoders
        here.hold_towers()
        sending = asyncio.create_task(video.send(key_of(request), chunk_bytes=PAIR_BYTES))
        await until(lambda: queue.queued_bytes >= 2 * PAIR_BYTES)
        async with here.wire.offer(picture()) as photo:
            await photo.send_missing()
            await until(lambda: here.thinker.workload.level)
            assert queue.queued_bytes <= 4.5 * PAIR_BYTES
        here.free_towers()
        await sending
        assert (await video.finish()).last == LENGTH


async def test_a_hang_up_takes_its_segments_out_of_the_queue():
    async with local() as here:
        here.hold_towers()
        async with here.wire.offer(picture(frames=40)) as call:
            await call.send_missing()
            await until(lambda: here.passes and here.thinker.workload.level)
        await until(lambda: not here.thinker.cache.pinned_bytes)
        here.free_towers()
        await until(here.holds_nothing)
        assert len(here.passes) == 1
        assert here.thinker.cache.evictable_bytes == 0


async def test_a_segment_that_breaks_a_pass_fails_only_its_own_requests():
    bad = picture(96)
    requests = [picture(), bad, Request(bad.prompt), picture()]
    async with local() as here:
        here.fails = lambda segment: segment.shape[1] == 96
        async with queued_behind_a_pass(here, requests) as calls:
            failed = Failed("engine_error", "the image encoder failed: a planted failure")
            assert [(await call.finish()).last for call in calls] == [
                LENGTH,
                failed,
                failed,
                LENGTH,
            ]
        await until(lambda: [(100, 128)] in here.passes)  # the warm-up request, run again
        here.fails = lambda segment: False
        assert (await here.wire.ask(bad)).last == LENGTH
        assert not here.thinker.dead


async def test_encoders_that_fail_everything_fail_liveness():
    async with local() as here:
        here.fails = lambda segment: True
        assert (await here.wire.ask(picture())).last.code == "engine_error"
        assert "a planted failure" in await until(lambda: here.thinker.dead)
