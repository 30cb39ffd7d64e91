"""The queue of segments that wait for the encoders, which run on a thread of their own."""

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

from omnipipe.models.interfaces import Arrangement, Encoders
from omnipipe.protocol import metrics
from omnipipe.protocol.instruments import Instruments
from omnipipe.protocol.prompt import KINDS, Kind
from omnipipe.protocol.units import MiB
from omnipipe.thinker.encoder.encoding import Segment
from omnipipe.thinker.encoder.passes import run_pass
from omnipipe.thinker.errors import EngineError, PromptError
from omnipipe.thinker.hardware import is_out_of_memory
from omnipipe.thinker.watchdog import StepThread

log = logging.getLogger(__name__)

QUEUED_BYTES = 256 * MiB
"""Past this, senders that have a segment in the queue are made to wait."""
PASS_SECONDS = 0.25
"""A pass cannot be interrupted, so this is about the longest that a newcomer waits."""
_NICENESS = 5
"""On Linux this applies to one thread, so the engine's steps go first on a shared core."""


class EncoderQueue:
    """Requests take turns, a segment each, so a photo does not wait for a whole video."""

    def __init__(self, encoders: Encoders, batch_tokens: int, instruments: Instruments) -> None:
        self._encoders = encoders
        self._batch_tokens = batch_tokens
        self._tokens = instruments.counter(metrics.TOWER_TOKENS)
        self.thread = StepThread("encoders", partial(os.nice, _NICENESS))
        self._waiting: dict[Hashable, deque[Segment]] = {}
        self._affordable = dict.fromkeys(KINDS, 0)
        """How many embeddings of each kind fit in PASS_SECONDS, judged by the last pass."""
        self._filled = asyncio.Event()
        self._drained = asyncio.Event()
        self.queued_bytes = 0

    def add(self, request: Hashable, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self._waiting.setdefault(request, deque()).append(segment)
            self.queued_bytes += segment.data.nbytes
            self._filled.set()

    async def room(self, request: Hashable) -> None:
        while self.queued_bytes > QUEUED_BYTES and self._waiting.get(request):
            self._drained.clear()
            await self._drained.wait()

    async def encode(
        self,
        kind: Kind,
        data: Sequence[torch.Tensor],
        outputs: Sequence[torch.Tensor],
        arrangements: Sequence[Arrangement] = (),
    ) -> None:
        """One pass, which fills `outputs`."""
        step = partial(_encode, self._encoders, kind, data, outputs, arrangements)
        await self.thread.run(step, sum(map(len, outputs)))

    async def run(self) -> None:
        while True:
            self._drop_abandoned()
            if self._waiting:
                await self._next_pass()
            else:
                self._filled.clear()
                await self._filled.wait()

    async def _next_pass(self) -> None:
        kind = next(iter(self._waiting.values()))[0].encoding.medium.kind
        served = take_turns(self._waiting, kind, min(self._batch_tokens, self._affordable[kind]))
        batch = [self._waiting[request].popleft() for request in served]
        await self._pass(kind, batch)
        for request in served:  # to the back, behind those that came during the pass
            self._waiting[request] = self._waiting.pop(request)

    async def _pass(self, kind: Kind, batch: list[Segment]) -> None:
        began = time.perf_counter()
        data, outputs = [each.data for each in batch], [each.embeddings for each in batch]
        try:
            await self.encode(kind, data, outputs, [segment.arrangement for segment in batch])
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the pass's device memory
            await self._isolate_failure(kind, batch, error)
            return
        embeddings = sum(map(len, outputs))
        self._affordable[kind] = int(embeddings * PASS_SECONDS / (time.perf_counter() - began))
        self._tokens.labels(kind).inc(embeddings)
        for segment in batch:
            segment.encoding.mark_encoded(segment)

    async def _isolate_failure(self, kind: Kind, batch: list[Segment], error: Exception) -> None:
        """Fail only the medium whose segment also fails alone."""
        if len(batch) > 1:
            for segment in batch:
                if not segment.encoding.abandoned:
                    await self._pass(kind, [segment])
        elif isinstance(error, PromptError):
            batch[0].encoding.fail(error)
        else:
            log.error("the %s encoder failed", kind, exc_info=error)
            reason = str(error)
            if is_out_of_memory(error):
                reason = f"out of memory for {len(batch[0].embeddings)} tokens at once"
                reason += "" if kind == "audio" else f"; lower {kind}_max_pixels"
            batch[0].encoding.fail(EngineError(f"the {kind} encoder failed: {reason}"))

    def _drop_abandoned(self) -> None:
        wanted = {
            request: deque(segment for segment in segments if not segment.encoding.abandoned)
            for request, segments in self._waiting.items()
        }
        self._waiting = {request: segments for request, segments in wanted.items() if segments}
        self.queued_bytes = sum(each.data.nbytes for each in itertools.chain(*wanted.values()))
        self._drained.set()


def take_turns(
    waiting: Mapping[Hashable, Sequence[Segment]], kind: Kind, budget: int
) -> list[Hashable]:
    """The request of each segment of the next pass. The first is taken whatever its size."""
    served: list[Hashable] = []
    taken: Counter[Hashable] = Counter()
    turns = deque(waiting)
    while turns:
        request = turns.popleft()
        if taken[request] == len(waiting[request]):
            continue
        segment = waiting[request][taken[request]]
        fits = len(segment.embeddings) <= budget or not served
        if fits and segment.encoding.medium.kind == kind:
            budget -= len(segment.embeddings)
            taken[request] += 1
            served.append(request)
            turns.append(request)
    return served


@torch.inference_mode()
def _encode(
    encoders: Encoders,
    kind: Kind,
    data: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor],
    arrangements: Sequence[Arrangement],
) -> None:
    for output, result in zip(outputs, run_pass(encoders, kind, data, arrangements), strict=True):
        if result.shape != output.shape:
            raise ValueError(
                f"it gave embeddings of {tuple(result.shape)}, not {tuple(output.shape)}"
            )
        output.copy_(result)
