"""One API key cannot crowd the others out."""

import asyncio
import contextlib
import contextvars

import pytest

from omnipipe.preprocessor.admission.fairness import FairLock, key_name
from omnipipe.preprocessor.admission.queue import RequestQueue
from omnipipe.preprocessor.admission.scratch import Scratch
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost, PoolCapacity
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits


def as_key(name, call, *arguments):
    context = contextvars.copy_context()
    context.run(key_name.set, name)
    return context.run(call, *arguments)


@pytest.fixture
def queue(tmp_path):
    limits = MediaLimits(max_queue_requests=12, max_queue_bytes=1000)
    with contextlib.closing(Scratch(tmp_path)) as scratch:
        yield RequestQueue(limits, scratch, Stats())


async def test_a_full_queue_is_shared_equally_and_the_newest_give_way(queue):
    first = [as_key("batch", queue.join) for _ in range(12)]
    for name in ("app", "web") * 20:
        with contextlib.suppress(RequestError):
            as_key(name, queue.join)
    assert sorted(slot.key_name for slot in queue.slots) == sorted(["app", "batch", "web"] * 4)
    assert queue.slots[:4] == first[:4]
    with pytest.raises(RequestError, match="another key needed the room") as evicted:
        await first[-1].eviction()
    assert evicted.value.status == 429
    with pytest.raises(RequestError, match="max-queue-requests"):
        as_key("batch", queue.join)


async def test_the_bytes_of_a_full_queue_are_shared_too(queue):
    batch = [as_key("batch", queue.join) for _ in range(5)]
    for slot in batch:
        slot.hold(200)
    app = as_key("app", queue.join)
    app.hold(300)
    assert (queue.slots, queue.bytes) == ([*batch[:3], app], 900)
    with pytest.raises(RequestError, match="max-queue-bytes"):
        app.hold(400)
    with pytest.raises(RequestError, match="another key"):
        batch[-1].hold(1)
    assert queue.bytes == 900


@pytest.mark.parametrize("wanted", ["a thinker", "a worker"])
async def test_keys_take_turns(wanted):
    line, pool, served = FairLock(), Pool(PoolCapacity(1, 10), 1, Stats()), []

    @contextlib.asynccontextmanager
    async def worker():
        reservation = await pool.reserve(Cost(10, 1), asyncio.get_running_loop().time())
        yield
        reservation.release()

    async def wait(number):
        async with line.held() if wanted == "a thinker" else worker():
            served.append((key_name.get(), number))
            await asyncio.sleep(0)

    arrivals = [("batch", number) for number in range(50)] + [("app", 0), ("app", 1)]
    await asyncio.gather(*(as_key(name, asyncio.create_task, wait(n)) for name, n in arrivals))
    assert served[:5] == [("batch", 0), ("app", 0), ("batch", 1), ("app", 1), ("batch", 2)]
    assert served[5:] == arrivals[3:50]


async def test_a_waiter_that_leaves_as_its_turn_comes_passes_the_turn_on():
    line = FairLock()

    async def wait():
        async with line.held():
            pass

    async with line.held():
        leaving, staying = asyncio.create_task(wait()), asyncio.create_task(wait())
        await asyncio.sleep(0)
    leaving.cancel()
    await asyncio.wait_for(staying, 60)
    assert leaving.cancelled()
