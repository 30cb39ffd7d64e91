"""One video on several real workers, which write to one connection."""

import asyncio
import contextlib
import socket
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from omnipipe.media.targets import VideoTarget
from omnipipe.media.video import parts
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.media_reader import DecodeJob
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost, PoolCapacity
from omnipipe.preprocessor.workers.sharing import send_in_parts
from omnipipe.protocol import wire
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import MOST_GAPS
from testbed import decoded, samples
from tests.media import editing

pytestmark = pytest.mark.slow

KEY, LONG = bytes(32), Cost(10, 1)
TARGET = VideoTarget(640, 480, tuple(np.arange(0.5, 40).tolist()))


@cache
def clip():
    return samples.clock_video(40, 10, (64, 48), options={"g": "10", "sc_threshold": "0"})


def job_of(source):
    """Its parts are a second each, which is far less than a real one."""
    division = parts.divide(source, TARGET, decoded.LIMITS, workers=1)
    division = replace(division, parts=tuple(range(n, n + 1) for n in range(len(TARGET.times))))
    file = SimpleNamespace(source=partial(asyncio.sleep, 0, source))
    return DecodeJob(file, None, LONG, partial(_given, division))


def _given(division, source, workers):
    return division


class Bench:
    """A pool, and both ends of a connection. While `open` is clear, workers wait for their turn."""

    def __init__(self, pool, sender, receiver):
        self.pool, self._sender, self._receiver = pool, sender, receiver
        self.open, self.waiting = asyncio.Event(), 0
        self.open.set()

    @contextlib.asynccontextmanager
    async def outlet(self, _):
        self.waiting += 1
        await self.open.wait()
        async with self._sender.lent() as descriptor:
            self.waiting -= 1
            yield descriptor

    async def send(self, source):
        reserved = await self.pool.reserve(LONG, 0)
        try:
            return await send_in_parts(self.pool, job_of(source), KEY, reserved, self.outlet)
        finally:
            reserved.release()

    async def receive(self):
        pixels = np.zeros(TARGET.shape, np.uint8)
        left, ends = pixels.size, {0, pixels.size}
        while left:
            data = await self._receiver.receive()
            pixels.reshape(-1)[data.offset :][: len(data.chunk)] = data.chunk
            left -= len(data.chunk)
            ends ^= {data.offset, data.offset + len(data.chunk)}
            assert len(ends) <= 2 * MOST_GAPS
        assert not ends
        return pixels

    async def until_waiting(self, count):
        async with asyncio.timeout(120):
            while self.waiting != count:
                await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def bench(workers, timeout=120):
    pool = Pool(PoolCapacity(workers, 100), timeout, Stats())
    ends = [
        wire.Connection(*await asyncio.open_connection(sock=end), wire.TO_THINKER)
        for end in socket.socketpair()
    ]
    try:
        yield Bench(pool, *ends)
    finally:
        pool.close()
        for end in ends:
            end.abort()


def falsely_flagged():
    def flag(packet):
        packet.is_keyframe |= 21.2 < packet.pts * packet.time_base < 24
        return packet

    return editing.remuxed([clip()], "mp4", flag)


@pytest.mark.parametrize("make", [clip, falsely_flagged, lambda: editing.wiped(clip(), 9.45, 9.55)])
async def test_idle_workers_share_a_video_and_send_each_pixel_once(make):
    source = make()
    async with bench(3) as here:
        here.open.clear()
        done = asyncio.gather(here.send(source), here.receive())
        await here.until_waiting(3)
        assert here.pool.try_reserve(Cost(0.1, 1)), "the process for brief jobs stays free"
        here.open.set()
        _, pixels = await done
    assert np.array_equal(pixels, decoded.whole(source, TARGET))


async def test_more_workers_than_a_thinker_allows_gaps_are_not_all_used(monkeypatch):
    monkeypatch.setattr("omnipipe.preprocessor.workers.sharing.MOST_GAPS", 4)
    async with bench(6) as here:
        here.open.clear()
        done = asyncio.gather(here.send(clip()), here.receive())
        await here.until_waiting(3)
        assert here.pool.idle_workers == 3
        here.open.set()
        await done


async def test_a_request_that_comes_meanwhile_gets_the_helper_after_one_part():
    async with bench(2) as here:
        here.open.clear()
        sending = asyncio.create_task(here.send(clip()))
        await here.until_waiting(2)
        newcomer = asyncio.create_task(here.pool.reserve(LONG, 0))
        await asyncio.sleep(0)
        assert not newcomer.done()
        receiving = asyncio.create_task(here.receive())
        here.open.set()
        await newcomer
        assert not sending.done()
        assert np.array_equal(await receiving, decoded.whole(clip(), TARGET))
        await sending


async def test_a_video_is_not_divided_while_no_worker_is_idle():
    async with bench(2) as here:
        await here.pool.reserve(LONG, 0)
        assert await here.send(clip()) is False


async def test_workers_that_die_in_their_turn_fail_the_video_and_are_all_given_back():
    others = set(psutil.Process().children(recursive=True))
    async with bench(2) as here:
        sending = asyncio.create_task(here.send(clip()))
        await here.until_waiting(1)  # for the other, whose turn cannot end as nobody reads
        for process in set(psutil.Process().children(recursive=True)) - others:
            if process.nice() > psutil.Process().nice():
                process.kill()
        with pytest.raises(RequestError, match="crashed or was killed"):
            await sending
        assert here.pool.idle_workers == 2
