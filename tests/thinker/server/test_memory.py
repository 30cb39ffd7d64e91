"""Rows are freed when the cache lets go of them. A garbage collection may be hours away."""

import gc
import logging
import weakref

import pytest

from omnipipe.protocol.exchange import Started
from tests.thinker.client import until
from tests.thinker.local import key_of, local, picture


async def answered(here, question):
    assert (await here.wire.ask(question)).last.reason == "length"


async def hung_up_while_sending(here, question):
    async with here.wire.offer(question) as call:
        await call.send(key_of(question), stop=100)


async def hung_up_in_mid_answer(here, question):
    async with here.wire.offer(question, 2000) as call:
        await call.send_missing()
        assert isinstance(await call.receive(), Started)


async def failed_in_the_towers(here, question):
    here.fails = lambda piece: piece.any()
    assert (await here.wire.ask(question)).last.code == "engine_error"
    here.fails = lambda piece: False


@pytest.fixture
def _no_collections():
    gc.disable()
    logging.disable()  # pytest keeps each record, and a record its traceback
    yield
    logging.disable(logging.NOTSET)
    gc.enable()


@pytest.mark.usefixtures("_no_collections")
@pytest.mark.parametrize(
    "request_", [answered, hung_up_while_sending, hung_up_in_mid_answer, failed_in_the_towers]
)
async def test_an_ended_request_keeps_no_rows_alive(request_, monkeypatch):
    async with local() as here:
        cache, made = here.thinker.cache, []
        allocate = cache._allocate

        def watched(*shape):
            made.append(weakref.ref(rows := allocate(*shape)))
            cache._capacity = rows.nbytes  # so that the next medium evicts this one
            return rows

        monkeypatch.setattr(cache, "_allocate", watched)
        await request_(here, picture())
        await until(here.holds_nothing)
        await answered(here, picture())
        await until(lambda: made[0]() is None)
