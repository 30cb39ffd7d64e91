"""What every route's reply does with an answer's deltas, whole or streamed."""

import asyncio
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar

from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.shapes import Head, Usage
from omnipipe.preprocessor.api.http.connection import ClientConnection
from omnipipe.preprocessor.output.accumulator import Accumulator
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.prompt.conversation import Plan

KEEP_OPEN_SECONDS = 10.0

_MAX_INLINE_LOGPROBS = 256
# Threads of their own, so that encoding long answers never holds up the spooling of bodies.
_shapers = ThreadPoolExecutor(2)

Shape = Mapping[str, object]
"""Any of the TypedDicts that a route declares for its replies."""


@dataclass(eq=False)
class ReplyChoice:
    """One generation, as far as it has come."""

    index: int
    plan: Plan
    accumulator: Accumulator
    has_begun: bool = False
    cached_tokens: int = 0
    completion_tokens: int = 0

    def so_far(self) -> Delta:
        return Delta.of(self.accumulator.whole())


class Reply(ABC):
    """Each route subclasses it to build its own shapes."""

    recalled: ClassVar[tuple[str, ...]] = ()
    """The fields of Delta that a stream needs again after it has sent them."""

    def __init__(
        self,
        client: ClientConnection,
        served: ServedModel,
        vocabulary: TokenBytes,
        options: ReplyOptions,
        hold: Callable[[int], None],
    ) -> None:
        self.client = client
        self.served = served
        self.vocabulary = vocabulary
        self.options = options
        self.hold = hold
        self.id = uuid.uuid4().hex
        self.created = int(time.time())
        self.choices: list[ReplyChoice] = []
        self._is_large = False

    async def keep_open(self) -> None:
        """Never returns. Proxies close a silent stream, so one that waits sends comments."""
        while True:
            await asyncio.sleep(KEEP_OPEN_SECONDS)
            if self.options.stream and not (len(self.choices) == 1 and self.choices[0].has_begun):
                await self.client.send_comment()

    def expect(self, plans: Sequence[Plan]) -> None:
        rules, keep = self.served.capabilities.rules, self.recalled if self.options.stream else None
        self.choices = [
            ReplyChoice(index, plan, Accumulator(rules, keep, self.hold))
            for index, plan in enumerate(plans)
        ]

    async def begin(self, index: int, cached_tokens: int) -> None:
        choice = self.choices[index]
        choice.has_begun, choice.cached_tokens = True, cached_tokens
        if self.options.stream:
            await self._send_all(self.first_events(choice))

    async def add(self, index: int, delta: Delta) -> None:
        choice = self.choices[index]
        choice.completion_tokens += len(delta.token_ids)
        choice.accumulator.add(delta.chunks())
        if self.options.stream:
            await self._send_all(self.events(choice, delta))
        elif delta.outputs:
            self._is_large = True

    async def end(self) -> None:
        if self.options.stream:
            await self._send_all(self.last_events())
            await self.end_stream()
            return
        logprobs = self.usage()["completion_tokens"] if self.options.logprobs else 0
        if self._is_large or logprobs > _MAX_INLINE_LOGPROBS:
            body = await asyncio.get_running_loop().run_in_executor(_shapers, self.whole)
        else:
            body = self.whole()
        await self.send_whole(body)

    def first_events(self, choice: ReplyChoice) -> Iterable[Shape]:
        return ()

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterable[Shape]:
        return ()

    def last_events(self) -> Iterable[Shape]:
        return ()

    @abstractmethod
    def whole(self) -> Shape:
        """It runs in a thread when it may take long."""

    async def send_whole(self, body: Shape) -> None:
        await self.client.send_json(body)

    async def send_event(self, event: Shape) -> None:
        await self.client.send_event(event)

    async def end_stream(self) -> None:
        await self.client.end_events()

    def head(self, prefix: str) -> Head:
        return {"id": prefix + self.id, "created": self.created, "model": self.served.name}

    def usage(self) -> Usage:
        prompt = sum(choice.plan.prompt.length for choice in self.choices)
        completion = sum(choice.completion_tokens for choice in self.choices)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(c.cached_tokens for c in self.choices)},
        }

    async def _send_all(self, events: Iterable[Shape]) -> None:
        for event in events:
            await self.send_event(event)
