"""The pieces that await the encoders, and the passes that encode them on a thread of their own."""

import asyncio
import itertools
import logging
import os
import time
import traceback
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial

import torch

from omnipipe.models.interfaces import Arrangement, Encoders, arranged
from omnipipe.pod.instruments import Instruments
from omnipipe.protocol import metrics
from omnipipe.protocol.prompt import KINDS, Kind
from omnipipe.protocol.units import MiB
from omnipipe.thinker.encoder.encoding import Segment
from omnipipe.thinker.errors import EngineError, PromptError
from omnipipe.thinker.hardware import is_out_of_memory
from omnipipe.thinker.watchdog import StepThread

log = logging.getLogger(__name__)

QUEUED_BYTES = 256 * MiB
"""Past this, senders that have a piece in the queue are made to wait."""
PASS_SECONDS = 0.25
"""A pass cannot be interrupted, so this is about the longest that a newcomer waits."""
_NICENESS = 5
"""On Linux it holds for one thread: on a core that it shares, the engine's steps go first."""

Lanes = Mapping[Hashable, Sequence[Segment]]


class EncoderQueue:
    """Each request has a lane, and lanes take turns, so a photo does not wait for a whole video."""

    def __init__(self, encoders: Encoders, batch_tokens: int, instruments: Instruments) -> None:
        self._encoders = encoders
        self._batch_tokens = batch_tokens
        self._made = instruments.counter(metrics.TOWER_TOKENS)
        self.thread = StepThread("encoders", partial(os.nice, _NICENESS))
        self._lanes: dict[Hashable, deque[Segment]] = {}
        self._affordable = dict.fromkeys(KINDS, 0)
        """The embeddings that fit in PASS_SECONDS, by the last pass of each kind."""
        self._filled = asyncio.Event()
        self._drained = asyncio.Event()
        self.queued_bytes = 0

    def add(self, lane: Hashable, pieces: Iterable[Segment]) -> None:
        for piece in pieces:
            self._lanes.setdefault(lane, deque()).append(piece)
            self.queued_bytes += piece.data.nbytes
            self._filled.set()

    async def room(self, lane: Hashable) -> None:
        while self.queued_bytes > QUEUED_BYTES and self._lanes.get(lane):
            self._drained.clear()
            await self._drained.wait()

    async def encode(
        self,
        kind: Kind,
        data: Sequence[torch.Tensor],
        rows: Sequence[torch.Tensor],
        arrangements: Sequence[Arrangement] = (),
    ) -> None:
        """One pass, which fills `embeddings`."""
        step = partial(_encode, self._encoders, kind, data, rows, arrangements or [()] * len(data))
        await self.thread.run(step, sum(map(len, rows)))

    async def run(self) -> None:
        while True:
            self._drop_abandoned()
            if self._lanes:
                await self._next_pass()
            else:
                self._filled.clear()
                await self._filled.wait()

    async def _next_pass(self) -> None:
        kind = next(iter(self._lanes.values()))[0].encoding.medium.kind
        served = take_turns(self._lanes, kind, min(self._batch_tokens, self._affordable[kind]))
        batch = [self._lanes[lane].popleft() for lane in served]
        await self._pass(kind, batch)
        for lane in served:  # to the back, behind those that came during the pass
            self._lanes[lane] = self._lanes.pop(lane)

    async def _pass(self, kind: Kind, batch: list[Segment]) -> None:
        began = time.perf_counter()
        data, places = [piece.data for piece in batch], [piece.embeddings for piece in batch]
        try:
            await self.encode(kind, data, places, [piece.arrangement for piece in batch])
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the pass's device memory
            await self._blame(kind, batch, error)
            return
        rows = sum(len(piece.embeddings) for piece in batch)
        self._affordable[kind] = int(rows * PASS_SECONDS / (time.perf_counter() - began))
        self._made.labels(kind).inc(rows)
        for piece in batch:
            piece.encoding.made(piece)

    async def _blame(self, kind: Kind, batch: list[Segment], error: Exception) -> None:
        """Fail only the medium whose piece also fails alone."""
        if len(batch) > 1:
            for piece in batch:
                if not piece.encoding.abandoned:
                    await self._pass(kind, [piece])
        elif isinstance(error, PromptError):
            batch[0].encoding.fail(error)
        else:
            log.error("the %s tower failed", kind, exc_info=error)
            reason = str(error)
            if is_out_of_memory(error):
                reason = f"out of memory for {len(batch[0].embeddings)} tokens at once"
                reason += "" if kind == "audio" else f"; lower {kind}_max_pixels"
            batch[0].encoding.fail(EngineError(f"the {kind} tower failed: {reason}"))

    def _drop_abandoned(self) -> None:
        wanted = {
            lane: deque(piece for piece in pieces if not piece.encoding.abandoned)
            for lane, pieces in self._lanes.items()
        }
        self._lanes = {lane: pieces for lane, pieces in wanted.items() if pieces}
        self.queued_bytes = sum(piece.data.nbytes for piece in itertools.chain(*wanted.values()))
        self._drained.set()


def take_turns(lanes: Lanes, kind: Kind, budget: int) -> list[Hashable]:
    """The lane of each piece of the next pass. The first piece is taken whatever its size."""
    served: list[Hashable] = []
    taken: Counter[Hashable] = Counter()
    turns = deque(lanes)
    while turns:
        lane = turns.popleft()
        if taken[lane] == len(lanes[lane]):
            continue
        piece = lanes[lane][taken[lane]]
        if piece.encoding.medium.kind == kind and (len(piece.embeddings) <= budget or not served):
            budget -= len(piece.embeddings)
            taken[lane] += 1
            served.append(lane)
            turns.append(lane)
    return served


@torch.inference_mode()
def _encode(
    encoders: Encoders,
    kind: Kind,
    data: Sequence[torch.Tensor],
    rows: Sequence[torch.Tensor],
    arrangements: Sequence[Arrangement],
) -> None:
    if not all(piece.isfinite().all() for piece in data if piece.is_floating_point()):
        raise PromptError(f"the {kind} data has values that are not finite")
    encoded = encoders.encode(kind, data)
    for place, own, arrangement in zip(rows, encoded, arrangements, strict=True):
        made = arranged(encoders, kind, own, arrangement)
        if made.shape != place.shape:
            raise ValueError(f"it gave rows of {tuple(made.shape)}, not {tuple(place.shape)}")
        # One NaN would reach the engine's sampler, which fails the whole batch or worse.
        if not made.sum(dtype=torch.float32).isfinite():
            raise FloatingPointError("it gave rows that are not finite; try a wider --dtype")
        place.copy_(made)
