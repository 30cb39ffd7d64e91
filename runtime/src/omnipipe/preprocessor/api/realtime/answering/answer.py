"""One of a call's requests on its way through the pipeline, whether or not anyone reads it yet."""

import asyncio
from collections.abc import Sequence

from omnipipe.pod import tasks
from omnipipe.preprocessor.admission.fairness import key_name
from omnipipe.preprocessor.api.common.details import AnswerDetails, answer_details
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.state import CallState
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.preprocessor.request import Request
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.prompt.conversation import Plan
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Prompt

_DELTAS_AHEAD = 64


class Answer:
    """The pipeline's DeltaSink for a request with one generation."""

    def __init__(self, call: CallState, request: Request, name: str = "realtime") -> None:
        self.id = events.new_id("resp")
        self.request = request
        self.failure: RequestError | None = None
        self._plan: Plan | None = None
        self._tracker: RequestTracker | None = None
        self._cached_tokens: int | None = None
        self._deltas = asyncio.Queue[Delta | RequestError](_DELTAS_AHEAD)
        self._is_complete = False
        self._task = call.tasks.create_task(self._run(call, name))

    async def next(self) -> Delta:
        if isinstance(delta := await self._deltas.get(), RequestError):
            raise delta
        return delta

    def cancel(self) -> None:
        if not self._is_complete:
            self._task.cancel()

    def usage(self, output_tokens: int) -> events.Usage:
        """The talker's codes are not counted, as in a chat completion."""
        details, length = events.InputTokens(), 0
        if self._plan and self._cached_tokens is not None:
            length, cached = self._plan.prompt.length, self._cached_tokens
            whole = _by_kind(self._plan.prompt, length)
            in_cache = _by_kind(self._plan.prompt, cached)
            details = events.InputTokens(*whole, cached, events.Tokens(*in_cache))
        output = events.Tokens(output_tokens)
        return events.Usage(length + output_tokens, length, output_tokens, details, output)

    def details(self) -> AnswerDetails | None:
        """None before the first token."""
        if not (self._plan and self._tracker) or self._cached_tokens is None:
            return None
        return answer_details(self._plan, self._cached_tokens, self._tracker)

    def expect(self, plans: Sequence[Plan], n: int) -> None:
        self._plan = plans[0]

    def show(self, thumbnails: list[bytes]) -> None:
        pass

    def score_prompt(self, index: int, logprobs: list[TokenLogprob | None]) -> None:
        """A call asks for no log-probabilities."""

    async def begin(self, index: int, cached_tokens: int) -> None:
        self._cached_tokens = cached_tokens

    async def add(self, index: int, delta: Delta) -> None:
        await self._deltas.put(delta)
        self._is_complete = delta.finish_reason is not None

    async def _run(self, call: CallState, name: str) -> None:
        lifecycle = call.lifecycle
        tracker = self._tracker = RequestTracker(f"{call.id}:{self.id}", lifecycle.stats)
        tracker.key_name = key_name.get()
        with lifecycle.recording(name, tracker, call.traceparent) as record:
            try:
                with lifecycle.queue.join() as slot:
                    answering = lifecycle.pipeline.answer(self.request, slot, tracker, self)
                    await tasks.first(answering, slot.eviction())
                record.outcome = "ok"
            except Exception as error:
                self.failure = record.failed(error)
        if self.failure:
            await self._deltas.put(self.failure)


def _by_kind(prompt: Prompt, count: int) -> tuple[int, int, int]:
    """The text, audio and image tokens among the prompt's first `count`."""
    audio = image = 0
    for medium in prompt.media:
        within = sum(min(span.length, max(0, count - span.start)) for span in medium.spans)
        within = min(within, count - audio - image)
        if medium.kind == "audio":
            audio += within
        else:
            image += within
    return count - audio - image, audio, image
