"""Requests for an adapter, while the thinkers and the preprocessor differ on the list."""

import asyncio
import contextlib

import pytest
from msgspec.structs import replace

from omnipipe.preprocessor.routing.discovery import ThinkerDiscovery
from omnipipe.preprocessor.routing.router import Router
from omnipipe.preprocessor.routing.supply import Supply
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Accepted, Busy, Failed
from tests.preprocessor.routing.test_line import offer, routing

REFUSED = Failed("adapter_refused", "it is for another base")
LOADING = Busy("the adapter is loading", others_fit=True)


async def place(listed, *scripts):
    """Each thinker gives the replies of its script in turn, and then repeats the last."""
    async with contextlib.AsyncExitStack() as thinkers:
        addresses = []
        for script in scripts:
            own = routing(lambda _, left=script: left.pop(0) if left[1:] else left[0])
            discovery = (await thinkers.enter_async_context(own))._discovery
            await discovery.refresh()
            addresses += map(str, discovery.thinkers)
        await (discovery := ThinkerDiscovery(addresses)).refresh()
        router = Router(discovery, 60, 60, 1, Stats(), listed.__contains__)
        asked = replace(offer("a"), adapter="tuned")
        placed = await router.place(asked, Supply({}, None, Stats()), RequestTracker("a", Stats()))
        router.release(placed)
        return addresses.index(str(placed.thinker))


async def test_a_request_waits_for_the_one_thinker_that_can_load_its_adapter():
    assert await place({"tuned"}, [REFUSED], [LOADING, LOADING, Accepted()]) == 1


async def test_an_adapter_that_every_thinker_refuses_gets_404_with_the_reason():
    with pytest.raises(RequestError, match="'tuned' is refused: it is for another base") as caught:
        await place({"tuned"}, [REFUSED], [LOADING, REFUSED])
    assert caught.value.status == 404


async def test_a_request_stops_waiting_when_its_adapter_is_removed():
    listed, script = {"tuned"}, [LOADING] * 3
    placing = asyncio.create_task(place(listed, script))
    while script[1:]:
        await asyncio.sleep(0.01)
    listed.clear()
    with pytest.raises(RequestError, match="'tuned' has been removed"):
        await placing
