"""A real thinker on the test's own event loop, whose towers can be watched, held and broken."""

import asyncio
import contextlib
import os
import threading

from omnipipe.protocol.prompt import Medium, Prompt, Span
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker.loader import load
from omnipipe.thinker.server.sockets import listening
from omnipipe.thinker.server.state import ThinkerState
from testbed import tiny
from testbed.stack import Metrics
from tests.thinker.client import Client, Request

ROW_BYTES = 4 * 64 * 4
"""A visual row of the tiny Qwen3-Omni, with its deepstack."""


def picture(side=64, frames=1):
    """A question about new pixels: an image, or a video if it has several frames."""
    key, rows = os.urandom(32), max(frames // 2, 1) * (side // 32) ** 2
    kind = "video" if frames > 1 else "image"
    medium = Medium(key, kind, (frames, side, side, 3), (Span(1, rows, 0),))
    return Request(Prompt([5] * (rows + 2), (medium,)), {key: os.urandom(medium.nbytes)})


def key_of(question):
    return question.prompt.media[0].key


TEXT = Request(Prompt([5, 6, 7]))


class Local:
    def __init__(self, thinker, port):
        self.thinker = thinker
        self.wire = Client(port, thinker.model.checkpoint.fingerprint, "secret")
        self.passes = []
        """The shapes of the pieces in each pass of the towers."""
        self.gate = threading.Semaphore(10**6)
        self.fails = lambda piece: False
        self._encode, thinker.model.encoders.encode = thinker.model.encoders.encode, self._watched

    def hold_towers(self):
        """From now on, each pass waits for `gate.release()`."""
        self.gate = threading.Semaphore(0)

    def free_towers(self):
        self.gate.release(10**6)

    async def metrics(self):
        return Metrics((await self.thinker.metrics()).decode())

    def holds_nothing(self):
        thinker = self.thinker
        return not (
            thinker.cache.pinned_bytes or thinker.encoders.queued_bytes or thinker.workload.level
        )

    def _watched(self, kind, pieces):
        self.passes.append([tuple(piece.shape) for piece in pieces])
        self.gate.acquire()
        if any(map(self.fails, pieces)):
            raise RuntimeError("a planted failure")
        return self._encode(kind, pieces)


@contextlib.asynccontextmanager
async def local(warm=True, source=None, **settings):
    model = {"source": str(source or tiny.checkpoint("qwen3_omni"))}
    settings = ThinkerSettings(model=model, port=0, gpus=0, thinker_token="secret", **settings)
    thinker = ThinkerState(settings, load(settings, scratch=None))
    if warm:
        await thinker.warm_up()
    async with listening(thinker) as port:
        running = Local(thinker, port)
        chores = [
            asyncio.create_task(chore)
            for chore in (thinker.encoders.run(), thinker.watch(), thinker.watch_for_stalls())
        ]
        try:
            yield running
        finally:
            running.free_towers()
            for chore in chores:
                assert chore.cancel(), chore.exception()
