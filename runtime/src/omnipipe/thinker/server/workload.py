"""The thinker's load, and the gauges that show what it is made of."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from omnipipe.models.common.speech import MAX_UTTERANCES
from omnipipe.pod.load import LoadMeter
from omnipipe.protocol import metrics
from omnipipe.protocol.instruments import Instruments
from omnipipe.thinker.engines.interface import Engine, EngineStatus
from omnipipe.thinker.errors import BusyError, NoRoomError

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Needs:
    """What a request takes of a thinker, besides a slot."""

    speech_tokens: int = 0
    """The most KV in the talker."""
    hidden_bytes: int = 0
    embedding_bytes: int = 0


_NOTHING = Needs()


@dataclass(eq=False)
class Slot:
    """What one accepted request adds to the load."""

    needs: Needs
    counted: bool = False
    """False until its media have arrived: decoding them is the preprocessors' load."""
    unprefilled: int = 0


class Workload:
    def __init__(
        self, engine: Engine, max_requests: int | None, room: Needs, instruments: Instruments
    ) -> None:
        self._room = room
        self._engine = engine
        self.max_requests = max_requests or engine.capacity.requests
        self._num_slots = min(self.max_requests, engine.capacity.requests)
        self._taken: set[Slot] = set()
        self._status = EngineStatus()
        self._meter = LoadMeter()
        instruments.gauge(metrics.LOAD).labels("thinker").set_function(self._meter.average)
        instruments.gauge(metrics.THINKER_REQUESTS).set_function(lambda: len(self._taken))
        in_engine = instruments.gauge(metrics.ENGINE_REQUESTS)
        in_engine.labels("running").set_function(lambda: self._status.running)
        in_engine.labels("queued").set_function(lambda: self._status.queued)
        queued_tokens = instruments.gauge(metrics.ENGINE_QUEUED_TOKENS)
        queued_tokens.set_function(lambda: self._status.queued_tokens)
        instruments.gauge(metrics.KV_USAGE).set_function(lambda: self._status.kv_usage)

    @property
    def full(self) -> bool:
        return len(self._taken) >= self.max_requests

    def check_slot(self) -> None:
        if self.full:
            raise BusyError(f"all {self.max_requests} slots are taken")

    @contextlib.contextmanager
    def take_slot(self, needs: Needs, kept: Needs = _NOTHING) -> Iterator[Slot]:
        """`kept` is the room to leave free for a request that has priority."""
        self.check_slot()
        self._check_room(needs, kept)
        slot = Slot(needs)
        self._taken.add(slot)
        try:
            yield slot
        finally:
            self._taken.remove(slot)
            self._update()

    def count(self, slot: Slot, *, unprefilled: int) -> None:
        slot.counted, slot.unprefilled = True, unprefilled
        self._update()

    @property
    def level(self) -> float:
        requests = sum(slot.counted for slot in self._taken) / self._num_slots
        prefill = sum(self._prefill_share(slot.unprefilled) for slot in self._taken)
        speech = self._speech_share(slot.needs for slot in self._taken if slot.counted)
        return max(requests, prefill, speech, self._status.kv_usage)

    def weight(self, prompt_tokens: int, needs: Needs) -> float:
        """The load of an idle thinker that is given this one request."""
        return max(
            1 / self._num_slots, self._prefill_share(prompt_tokens), self._speech_share([needs])
        )

    async def refresh(self) -> None:
        self._status = await self._engine.status()
        self._update()

    async def follow(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(_POLL_SECONDS)

    def _check_room(self, needs: Needs, kept: Needs) -> None:
        """A request that is alone always has room."""
        others = [kept, *(slot.needs for slot in self._taken)]
        if needs.speech_tokens and self._speech_share([*others, needs]) > 1:
            raise NoRoomError("the talker is full")
        held = sum(each.hidden_bytes for each in others)
        if needs.hidden_bytes and held and held + needs.hidden_bytes > self._room.hidden_bytes:
            raise NoRoomError("the memory for hidden states is taken")

    def _speech_share(self, needs: Iterable[Needs]) -> float:
        if not (lengths := [each.speech_tokens for each in needs if each.speech_tokens]):
            return 0
        return max(len(lengths) / MAX_UTTERANCES, sum(lengths) / self._room.speech_tokens)

    def _prefill_share(self, tokens: int) -> float:
        # A prompt runs on one replica however long it is, so none counts for more than one.
        return min(tokens / self._engine.capacity.prefill_tokens, 1)

    def _update(self) -> None:
        self._meter.set(self.level)
