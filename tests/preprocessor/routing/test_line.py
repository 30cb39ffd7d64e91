"""Thinkers that refuse or stall in ways that a real one cannot be made to on demand."""

import asyncio
import contextlib
import itertools
import socket
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from omnipipe.preprocessor.routing import generation, router
from omnipipe.preprocessor.routing.discovery import ThinkerDiscovery
from omnipipe.preprocessor.routing.supply import Supply
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.preprocessor.workers import sending
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost, PoolCapacity
from omnipipe.protocol import wire
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Accepted, Busy, Failed, NotCached, Offer
from omnipipe.protocol.prompt import Prompt, Sampling

KEY = bytes(32)


def offer(name):
    return Offer(name, "", "", Prompt([1]), Sampling(1))


def place(line, name):
    return line.place(offer(name), Supply({}, None, Stats()), RequestTracker(name, Stats()))


@contextlib.asynccontextmanager
async def routing(reply_to, stats=None, others=()):
    """A router whose one thinker answers each offer and then reads no more."""
    connections = []

    async def answer(reader, writer):
        connections.append(connection := wire.Connection(reader, writer, wire.TO_THINKER))
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            await reader.readexactly(len(wire.PREAMBLE))
            await connection.send(reply_to(await connection.receive()))

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    directory = ThinkerDiscovery([f"127.0.0.1:{server.sockets[0].getsockname()[1]}", *others])
    watch = asyncio.create_task(directory.watch())
    try:
        yield router.Router(directory, 60, 60, 1, stats or Stats())
    finally:
        watch.cancel()
        server.close()
        for connection in connections:
            connection.abort()


@pytest.mark.parametrize("others_fit", [True, False])
async def test_the_line_is_passed_only_when_its_head_is_refused_for_its_own_needs(others_fit):
    heard = []

    def reply_to(offered):
        heard.append(offered.request_id)
        if offered.request_id == "video" and heard.count("video") < 8:
            return Busy("no room", others_fit=others_fit)
        return Accepted()

    async with routing(reply_to) as line:
        video = asyncio.create_task(place(line, "video"))
        while heard.count("video") < 2:
            await asyncio.sleep(0.01)
        for placement in await asyncio.gather(video, place(line, "text")):
            line.release(placement)
    assert heard[-1] == ("video" if others_fit else "text")


async def test_a_backlog_that_meets_a_full_thinker_counts_only_as_far_as_it_has_workers():
    heard, loads, stats = [], [], Stats()
    stats.waiting_load = SimpleNamespace(set=loads.append)
    all_lack_media = asyncio.Barrier(40)

    class Queued(Supply):
        async def reserve(self, keys):
            await all_lack_media.wait()
            loads.clear()  # until now they waited for the thinker to be found

    def reply_to(offered):
        heard.append(offered.request_id)
        if heard.count(offered.request_id) == 1:
            return NotCached((KEY,))
        return Busy("full", weight=0.25) if len(heard) < 85 else Accepted()

    async with routing(reply_to, stats) as line:
        videos = [
            line.place(offer(name), Queued({}, None, stats), RequestTracker(name, stats))
            for name in map(str, range(40))
        ]
        for placement in await asyncio.gather(*videos):
            line.release(placement)
    assert max(loads) == 0.25


async def test_a_frozen_thinker_is_not_tried_again_while_a_healthy_one_is_busy(monkeypatch):
    monkeypatch.setattr(router, "_REPLY_SECONDS", 1)
    replies = iter([Busy("full")] * 4 + [Accepted()])
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        address = f"127.0.0.1:{frozen.getsockname()[1]}"
        async with routing(lambda _: next(replies), others=[address]) as line:
            line.release(await place(line, "a"))
        frozen.setblocking(False)
        frozen.accept()[0].close()
        with pytest.raises(BlockingIOError):
            frozen.accept()


async def test_once_all_thinkers_disown_it_the_rest_of_the_line_is_told_at_once(monkeypatch):
    monkeypatch.setattr(router, "_MISMATCH_SECONDS", 2)
    heard = []

    def reply_to(offered):
        heard.append(offered.request_id)
        return Failed("unauthorized", "wrong token")

    async with routing(reply_to) as line:
        waiting = [place(line, name) for name in "abc"]
        errors = await asyncio.gather(*waiting, return_exceptions=True)
    assert [error.status for error in errors] == [503] * 3
    assert sorted(heard.count(name) for name in "abc")[1] <= 2


async def test_a_thinker_that_takes_no_data_is_given_up(monkeypatch):
    monkeypatch.setattr(generation, "STALL_SECONDS", 0.1)

    class Endless(Supply):
        def try_reserve(self, keys=None):
            return True

        async def start(self, keys, outlet):
            call = partial(sending.in_order, partial(itertools.repeat, np.zeros(2**20)), KEY, 0)
            reservation = await pool.reserve(Cost(1, 1), 0)
            with contextlib.ExitStack() as held:
                held.callback(reservation.release)
                await pool.stream(call, reservation, pool.clock(), outlet, lambda _: None)

    pool = Pool(PoolCapacity(1, 10), 60, Stats())
    supply = Endless({}, None, Stats())
    async with routing(lambda _: Accepted((KEY,))) as line:
        with pytest.raises(RequestError, match=r"3 tries .* took no data"):
            async with generation.generating(
                line, offer("a"), supply, RequestTracker("a", Stats())
            ):
                pass
