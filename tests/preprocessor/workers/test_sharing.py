"""One video on several real workers, which write to one connection."""

import asyncio
import contextlib
import os
import select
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
from omnipipe.preprocessor.workers import sending
from omnipipe.preprocessor.workers.media_reader import DecodeJob
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost, PoolCapacity
from omnipipe.preprocessor.workers.sharing import send_in_parts
from omnipipe.protocol import wire
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import MOST_GAPS
from testbed import decoded, samples
from tests.media import editing
from tests.thinker.client import until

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
    """A pool, and both ends of a connection."""

    def __init__(self, pool, sender, receiver):
        self.pool, self._receiver = pool, receiver
        self.outlet = sending.Outlet(sender, 120)

    @contextlib.contextmanager
    def baton_held(self):
        os.read(self.outlet.descriptors().take_baton, 1)
        yield
        os.write(self.outlet.descriptors().pass_baton, b"\0")

    def baton_is_free(self):
        return bool(select.select([self.outlet.descriptors().take_baton], [], [], 0)[0])

    async def send(self, source):
        reserved = await self.pool.reserve(LONG, 0)
        try:
            job = job_of(source)
            return await send_in_parts(self.pool, job, KEY, reserved, self.outlet, lambda _: None)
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

    async def until_idle(self, count):
        await until(lambda: self.pool.idle_workers == count)


@contextlib.asynccontextmanager
async def bench(workers):
    pool = Pool(PoolCapacity(workers, 100), 120, Stats())
    ends = [
        wire.Connection(*await asyncio.open_connection(sock=end), wire.TO_THINKER)
        for end in socket.socketpair()
    ]
    try:
        yield (here := Bench(pool, *ends))
    finally:
        pool.close()
        here.outlet.close()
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
        with here.baton_held():
            done = asyncio.gather(here.send(source), here.receive())
            await here.until_idle(0)
            assert here.pool.try_reserve(Cost(0.1, 1)), "the process for brief jobs stays free"
        _, pixels = await done
    assert np.array_equal(pixels, decoded.whole(source, TARGET))


async def test_more_workers_than_a_thinker_allows_gaps_are_not_all_used(monkeypatch):
    monkeypatch.setattr("omnipipe.preprocessor.workers.sharing.MOST_GAPS", 4)
    async with bench(6) as here:
        with here.baton_held():
            done = asyncio.gather(here.send(clip()), here.receive())
            assert await until(lambda: here.pool.idle_workers < 5)
            assert here.pool.idle_workers == 3
        await done


async def test_a_request_that_comes_meanwhile_gets_the_helper_after_one_part():
    async with bench(2) as here:
        with here.baton_held():
            decoding = asyncio.create_task(here.send(clip()))
            await here.until_idle(0)
            newcomer = asyncio.create_task(here.pool.reserve(LONG, 0))
            await asyncio.sleep(0)
            assert not newcomer.done()
            receiving = asyncio.create_task(here.receive())
        await newcomer
        assert not decoding.done()
        assert np.array_equal(await receiving, decoded.whole(clip(), TARGET))
        await decoding


async def test_a_video_is_not_divided_while_no_worker_is_idle():
    async with bench(2) as here:
        await here.pool.reserve(LONG, 0)
        assert await here.send(clip()) is False


async def test_a_worker_that_dies_in_mid_message_fails_the_video_and_nobody_writes_after_it():
    others = set(psutil.Process().children(recursive=True))
    async with bench(2) as here:
        decoding = asyncio.create_task(here.send(clip()))
        await until(lambda: not here.baton_is_free())  # nobody reads, so a frame cannot be finished
        for process in set(psutil.Process().children(recursive=True)) - others:
            if process.nice() > psutil.Process().nice():
                process.kill()
        with pytest.raises(RequestError, match="crashed or was killed"):
            await decoding
        assert not here.baton_is_free()
        assert here.pool.idle_workers == 2


def test_time_spent_waiting_for_the_thinker_is_reported_while_it_lasts():
    """The parent takes it off the decode's time, which must not run out meanwhile."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    baton, reports = os.pipe(), []
    os.write(baton[1], b"\0")

    def report(count, seconds):
        reports.append((count, seconds))
        theirs.close()

    messages = partial(sending.in_order, lambda: iter([np.zeros(2**20)]), KEY, 0)
    with ours:
        failure = sending.send(messages, 120, sending.Descriptors(ours.fileno(), *baton), report)
    assert isinstance(failure, ConnectionError)
    ((count, seconds),) = reports
    assert count == 0 < seconds
    for end in baton:
        os.close(end)
