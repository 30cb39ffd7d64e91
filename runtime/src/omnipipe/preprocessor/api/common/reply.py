"""What every route's reply does with an answer's deltas, whole or streamed."""

import asyncio
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.shapes import RankedLogprob, RankedLogprobs, Usage
from omnipipe.preprocessor.api.http.connection import ClientConnection
from omnipipe.preprocessor.output.accumulator import LOGPROB_BYTES, Accumulator
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.prompt.conversation import Plan

KEEP_OPEN_SECONDS = 10.0

_MAX_INLINE_LOGPROBS = 256
_MAX_INLINE_CHOICES = 16
_MAX_INLINE_TOKENS = 8192
_PROMPT_TOKEN_BYTES = 16
_ANSWER_TOKEN_BYTES = 64
"""With the budget's allowance for copies, these cover a token's Python objects."""
# Threads of their own, so that encoding long answers never holds up the spooling of bodies.
_shapers = ThreadPoolExecutor(2)

T = TypeVar("T")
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
    reasoning_tokens: int = 0
    prompt_logprobs: list[TokenLogprob | None] = field(default_factory=list)
    """One for each of the prompt's tokens, if the request asked for them."""

    def so_far(self) -> Delta:
        return Delta.of(self.accumulator.whole())


@dataclass(eq=False)
class Reply(ABC):
    """Each route subclasses it to build its own shapes."""

    recalled: ClassVar[tuple[str, ...]] = ()
    """The fields of Delta that a stream needs again after it has sent them."""

    client: ClientConnection
    served: ServedModel
    vocabulary: TokenBytes
    options: ReplyOptions
    hold: Callable[[int], None]
    tracker: RequestTracker

    def __post_init__(self) -> None:
        self.id = uuid.uuid4().hex
        self.created = int(time.time())
        self.plans: Sequence[Plan] = ()
        self.n = 1
        self.choices: list[ReplyChoice] = []
        self.thumbnails: list[list[bytes]] = []
        self._is_large = False

    @property
    def sends_events(self) -> bool:
        return self.options.stream

    async def keep_open(self) -> None:
        """Never returns. Proxies close a silent stream, so one that waits sends comments."""
        while True:
            await asyncio.sleep(KEEP_OPEN_SECONDS)
            if self.sends_events and not (len(self.choices) == 1 and self.choices[0].has_begun):
                await self.client.send_comment()

    def expect(self, plans: Sequence[Plan], n: int = 1) -> None:
        """Whatever outgrows one prompt with one answer is charged to the output memory."""
        self.plans, self.n = plans, n
        tokens = sum(len(plan.prompt.token_ids) for plan in plans)
        if tokens > self.served.context_length:
            self.hold(_PROMPT_TOKEN_BYTES * tokens)
        self._is_large = not n and tokens > _MAX_INLINE_TOKENS
        if (top := self.options.prompt_logprobs) is not None:
            self.hold(LOGPROB_BYTES * (1 + top) * tokens * n)
            self._is_large = (1 + top) * tokens * n > _MAX_INLINE_LOGPROBS
        rules, keep = self.served.capabilities.rules, self.recalled if self.options.stream else None
        for plan in plans:
            unscored: list[TokenLogprob | None] = []
            if top is not None:
                unscored += [None] * len(plan.prompt.token_ids)
            for _ in range(n):
                choice = ReplyChoice(len(self.choices), plan, Accumulator(rules, keep, self.hold))
                choice.prompt_logprobs = unscored
                self.choices.append(choice)

    def show(self, thumbnails: list[bytes]) -> None:
        self.hold(sum(map(len, thumbnails)))
        self.thumbnails.append(thumbnails)
        self._is_large = True

    def score_prompt(self, index: int, logprobs: list[TokenLogprob | None]) -> None:
        for choice in self.choices[index : index + self.n]:
            choice.prompt_logprobs = logprobs

    async def begin(self, index: int, cached_tokens: int) -> None:
        choice = self.choices[index]
        choice.has_begun, choice.cached_tokens = True, cached_tokens
        if self.options.stream:
            events = await _shaped(lambda: list(self.first_events(choice)), self._is_large)
            await self._send_all(events)

    async def add(self, index: int, delta: Delta) -> None:
        choice = self.choices[index]
        choice.completion_tokens += len(delta.token_ids)
        choice.reasoning_tokens += delta.reasoning_tokens
        if index and (self.recalled or not self.options.stream):
            self.hold(_ANSWER_TOKEN_BYTES * len(delta.token_ids))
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
        is_large = logprobs > _MAX_INLINE_LOGPROBS or len(self.choices) > _MAX_INLINE_CHOICES
        await self.send_whole(await _shaped(self.whole, self._is_large or is_large))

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

    def usage(self) -> Usage:
        """A prompt counts once, however many answers it gets."""
        prompt = sum(plan.prompt.length for plan in self.plans)
        cached = sum(choice.cached_tokens for choice in self.choices[:: self.n or 1])
        completion = sum(choice.completion_tokens for choice in self.choices)
        usage: Usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        if reasoning := sum(choice.reasoning_tokens for choice in self.choices):
            usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
        return usage

    def ranked_logprobs(self, choice: ReplyChoice, top: int) -> RankedLogprobs:
        """The prompt's log-probabilities in vLLM's shape."""

        def ranked(score: TokenLogprob) -> dict[str, RankedLogprob]:
            ranks = {token: rank for rank, (token, _) in enumerate(score.top_logprobs, 1)}
            return {
                str(token): {
                    "logprob": value,
                    "rank": ranks.get(token),
                    "decoded_token": self.vocabulary.bytes_of(token).decode(errors="replace"),
                }
                for token, value in ((score.token_id, score.logprob), *score.top_logprobs[:top])
            }

        return [ranked(score) if score else None for score in choice.prompt_logprobs]

    async def _send_all(self, events: Iterable[Shape]) -> None:
        for event in events:
            await self.send_event(event)


async def _shaped(shape: Callable[[], T], is_large: bool) -> T:
    if is_large:
        return await asyncio.get_running_loop().run_in_executor(_shapers, shape)
    return shape()
