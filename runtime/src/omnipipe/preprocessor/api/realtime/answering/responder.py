"""Starting and stopping a call's responses, and the head start on the next one."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnipipe.preprocessor.api.realtime.answering.answer import Answer
from omnipipe.preprocessor.api.realtime.answering.response import Response
from omnipipe.preprocessor.api.realtime.client_events import ResponseConfig
from omnipipe.preprocessor.api.realtime.history.items import Item, messages_of
from omnipipe.preprocessor.api.realtime.setup import Setup
from omnipipe.preprocessor.api.realtime.state import CallState
from omnipipe.preprocessor.request import MediaRef, Request
from omnipipe.protocol.errors import RequestError

_MAX_OUT_OF_BAND = 4
_HEAD_START_PATIENCE_SECONDS = 10
"""Audio may stop in the middle of a silence, and the head start may be holding a thinker's slot."""


class _HeadStart(NamedTuple):
    answer: Answer
    expiry: asyncio.TimerHandle


class Responder:
    def __init__(self, call: CallState) -> None:
        self._call = call
        self._head_starts = call.lifecycle.stats.call_head_starts
        self._responses: dict[str, Response] = {}
        self._ahead: _HeadStart | None = None
        self._owes_answer = False
        self._latest_id = ""
        self._spoken_ms = 0.0
        self.active: Response | None = None
        """The one response that writes to the conversation."""
        self.ended = asyncio.Event()
        """Set whenever a response ends."""

    @property
    def is_busy(self) -> bool:
        return bool(self._responses)

    def media(self) -> Iterator[MediaRef]:
        """What running requests may still have to decode, though it has left the conversation."""
        answers = [response.answer for response in self._responses.values()]
        for answer in [*answers, self._ahead.answer] if self._ahead else answers:
            yield from answer.request.media_refs

    def take_spoken_ms(self) -> float:
        """The length of the answers that have ended since this was last called."""
        spoken, self._spoken_ms = self._spoken_ms, 0.0
        return spoken

    def check_free(self, config: ResponseConfig) -> None:
        if config.conversation == "auto" and self.active:
            why = f"{self.active.id} is still in progress; wait for its response.done, or cancel it"
            raise RequestError(why, "conversation_already_has_active_response")
        if config.conversation == "none":
            count = len(self._responses) - bool(self.active)
            if count >= _MAX_OUT_OF_BAND:
                why = f"{count} responses outside the conversation are in progress; wait for one"
                raise RequestError(why, "limit_exceeded", 429)

    def create(self, setup: Setup, config: ResponseConfig, items: Sequence[Item] | None) -> None:
        """`items` take the place of the conversation's."""
        self.check_free(config)
        if in_conversation := config.conversation == "auto":
            self.drop_head_start()
        elif items is None:  # its own settings may leave less room than the session's
            items = self._call.fitting(setup)
        request = self._request(setup) if items is None else setup.asking(messages_of(items))
        self._start(Answer(self._call, request), setup, in_conversation, config.metadata)

    def start_ahead(self, turn: Item, silence_ms: int) -> None:
        """Answer a turn that has not ended yet, unseen."""
        if self.active:
            return
        request = self._request(self._call.setup, turn)
        if self._ahead and self._ahead.answer.request == request:
            return
        self.drop_head_start()
        patience = silence_ms / 1000 + _HEAD_START_PATIENCE_SECONDS
        expiry = asyncio.get_running_loop().call_later(patience, self.drop_head_start)
        self._ahead = _HeadStart(Answer(self._call, request), expiry)

    def drop_head_start(self) -> None:
        if self._ahead:
            self._ahead.answer.cancel()
            self._ahead.expiry.cancel()
            self._ahead = None
            self._head_starts.labels("dropped").inc()

    def answer_turn(self, interrupting: bool) -> None:
        if interrupting:
            self.interrupt()
        if self.active:
            self._owes_answer = True
            return
        request, ahead = self._request(self._call.setup), self._ahead
        if ahead and ahead.answer.request == request and not ahead.answer.failure:
            ahead.expiry.cancel()
            self._ahead = None
            self._head_starts.labels("used").inc()
            self._start(ahead.answer, self._call.setup)
        else:
            self.drop_head_start()
            self._start(Answer(self._call, request), self._call.setup)

    def interrupt(self) -> None:
        self._owes_answer = False
        if self.active:
            self.active.cancel("turn_detected")
        # On a slow link, an answer that is complete may still have sound waiting to be sent.
        self._call.outbox.drop_audio(self._latest_id)
        self._spoken_ms = 0.0

    def cancel(self, response_id: str | None) -> None:
        if not (response := self._responses.get(response_id) if response_id else self.active):
            # LiveKit tells that this is harmless by these first words, and pipecat by the code.
            why = "Cancellation failed: no such response is in progress"
            raise RequestError(why, "response_cancel_not_active")
        response.cancel("client_cancelled")

    @contextlib.contextmanager
    def editing(self, item: Item | None) -> Iterator[None]:
        """Cancels the response that is writing an item which the block cuts or deletes.

        A turn that was waiting for that response is answered after the block, so it sees the edit.
        """
        owes_answer = False
        if item and self.active and self.active.message is item:
            owes_answer, self._owes_answer = self._owes_answer, False
            self.active.cancel("client_cancelled")
        try:
            yield
        finally:
            if owes_answer:
                self.answer_turn(interrupting=False)

    def close(self, error: RequestError | None) -> None:
        self._owes_answer = False
        self.drop_head_start()
        for response in list(self._responses.values()):
            if error:
                response.fail(error)
            else:
                response.cancel("client_cancelled")

    def _request(self, setup: Setup, coming: Item | None = None) -> Request:
        self._call.make_room(setup, coming)
        items = self._call.conversation.items
        return setup.asking(messages_of([*items, coming] if coming else items))

    def _start(
        self,
        answer: Answer,
        setup: Setup,
        in_conversation: bool = True,
        metadata: dict[str, str] | None = None,
    ) -> None:
        response = Response(
            self._call, answer, setup.session, self._on_end, in_conversation, metadata
        )
        self._responses[response.id] = response
        if in_conversation:
            self.active, self._latest_id = response, response.id

    def _on_end(self, response: Response) -> None:
        del self._responses[response.id]
        self.ended.set()
        if (failure := response.answer.failure) and failure.status < 429:
            # A picture with a sound header and broken data would fail every later response too.
            items = self._call.conversation.items
            broken = [item for item in items for each in item.media if each.place == failure.param]
            self._call.conversation.drop(broken)
        if response is self.active:
            self.active = None
            self._spoken_ms += response.spoken_ms
            if self._owes_answer:
                self._owes_answer = False
                self.answer_turn(interrupting=False)
