"""An answer's deltas as the events of one response, and as items of the conversation."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import structs

from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.answering.answer import Answer
from omnipipe.preprocessor.api.realtime.audio import SpeechEncoder
from omnipipe.preprocessor.api.realtime.history.conversation import ROOT
from omnipipe.preprocessor.api.realtime.history.items import CALL_MARKUP_TOKENS, Item, Part
from omnipipe.preprocessor.api.realtime.session import Session
from omnipipe.preprocessor.api.realtime.state import CallState
from omnipipe.preprocessor.output.delta import Delta, by_call
from omnipipe.prompt.conversation import ToolCall
from omnipipe.prompt.syntax import ToolCallDelta
from omnipipe.protocol.errors import RequestError

_NO_SAMPLES = np.empty(0, np.float32)


class Response:
    def __init__(
        self,
        call: CallState,
        answer: Answer,
        session: Session,
        on_end: Callable[["Response"], None],
        in_conversation: bool = True,
        metadata: dict[str, str] | None = None,
    ) -> None:
        self.id, self.answer = answer.id, answer
        self.message: Item | None = None
        self.has_begun = asyncio.Event()
        """Set at its first sound, or its first text if it is not spoken, or at its end."""
        self._call, self._send = call, call.outbox.send
        self._session = session
        self._on_end = on_end
        self._in_conversation = in_conversation
        # Frames that come meanwhile go after it, so the next prompt starts with this one.
        self._after = call.conversation.items[-1].id if call.conversation.items else ROOT
        self._since = time.monotonic()
        self._encoder: SpeechEncoder | None = None
        self._calls: list[ToolCallDelta] = []
        self._output: list[events.Item] = []
        self._tokens = 0
        self._shown = events.Response(
            id=self.id,
            conversation_id=call.conversation.id if in_conversation else None,
            output_modalities=session.output_modalities,
            max_output_tokens=session.max_output_tokens,
            audio={"output": session.audio.output.model_dump(exclude_none=True)},
            metadata=metadata,
        )
        self._send(events.ResponseCreated(self._shown))
        self._task = call.tasks.create_task(self._relay())

    @property
    def spoken_ms(self) -> float:
        return self._encoder.milliseconds if self._encoder else 0.0

    def cancel(self, reason: events.Reason) -> None:
        self._task.cancel()
        self._call.outbox.drop_audio(self.id)
        self._end(events.StatusDetails("cancelled", reason))

    def fail(self, error: RequestError) -> None:
        self._task.cancel()
        self._end(events.StatusDetails("failed", error=events.Error.of(error)))

    async def _relay(self) -> None:
        try:
            while True:
                await self._call.outbox.keep_pace()
                self._add(delta := await self.answer.next())
                if delta.finish_reason:
                    break
        except RequestError as error:
            self._end(events.StatusDetails("failed", error=events.Error.of(error)))
            return
        calls = by_call(self._calls)[: -1 if delta.call_is_cut else None]
        if delta.finish_reason == "length" or delta.call_is_cut:
            self._end(events.StatusDetails("incomplete", "max_output_tokens"), calls)
        else:
            self._end(events.StatusDetails("completed"), calls)

    def _add(self, delta: Delta) -> None:
        self._tokens += len(delta.token_ids)
        self._calls += delta.calls
        if delta.text:
            part = (message := self._message()).parts[0]
            part.text = (part.text or "") + delta.text
            said = events.TranscriptDelta if self._session.speaks else events.TextDelta
            self._send(said(self.id, 0, message.id, delta.text))
            if not self._session.speaks:
                self._begin()
        if rate := delta.outputs.get("sample_rate"):
            form = self._session.audio.output.format.type
            self._encoder = self._encoder or SpeechEncoder(rate, form)
        if self._encoder and ("audio" in delta.outputs or delta.finish_reason):
            samples = delta.outputs.get("audio", _NO_SAMPLES)
            if content := self._encoder.encode(samples, last=bool(delta.finish_reason)):
                self._send(events.AudioDelta(self.id, 0, self._message().id, content))
                self._begin()

    def _begin(self) -> None:
        if not self.has_begun.is_set():
            self.has_begun.set()
            delay = time.monotonic() - self._since
            self._call.lifecycle.stats.call_response_delay_seconds.observe(delay)

    def _message(self) -> Item:
        """It opens with its first text or sound, so an answer that is only a call has none."""
        if self.message is None:
            self.message = Item(events.new_id("item"), "assistant", status="in_progress")
            self._open(self.message, self.message.shown())
            self.message.parts.append(
                Part("output_audio" if self._session.speaks else "output_text", "")
            )
            self._send(events.PartAdded(self.id, 0, self.message.id, self._content("")))
        return self.message

    def _content(self, text: str) -> events.Content:
        if self._session.speaks:
            return events.Content("audio", transcript=text)
        return events.Content("text", text)

    def _open(self, item: Item, shown: events.Item) -> None:
        self._send(events.OutputItemAdded(self.id, len(self._output), shown))
        if self._in_conversation:
            self._call.conversation.insert(item, self._after)
            self._after = item.id
            self._send(events.ItemAdded(shown, self._call.conversation.id_before(item)))

    def _close(self, item: Item) -> None:
        self._send(events.OutputItemDone(self.id, len(self._output), shown := item.shown()))
        self._output.append(shown)
        if item in self._call.conversation.items:
            self._send(events.ItemDone(shown, self._call.conversation.id_before(item)))

    def _close_message(self, message: Item, is_complete: bool) -> None:
        text, place = message.parts[0].text or "", (self.id, 0, message.id)
        message.status = "completed" if is_complete else "incomplete"
        message.tokens += self._tokens
        if self._session.speaks:
            self._send(events.AudioDone(*place))
            self._send(events.TranscriptDone(*place, text))
            message.spoken_ms = self.spoken_ms if is_complete else None
        else:
            self._send(events.TextDone(*place, text))
        self._send(events.PartDone(*place, self._content(text)))
        self._close(message)

    def _write_call(self, written: ToolCallDelta) -> None:
        """Calls go out only once they are whole, since clients run whatever they are given."""
        call, call_id = ToolCall(written.name, written.arguments or "{}"), events.new_id("call")
        item = Item(events.new_id("item"), "assistant", call=call, call_id=call_id)
        item.tokens = CALL_MARKUP_TOKENS + (0 if self._output else self._tokens)
        opening = replace(item, call=ToolCall(call.name, ""), status="in_progress")
        self._open(item, opening.shown())
        place = self.id, len(self._output), item.id, call_id
        self._send(events.ArgumentsDelta(*place, call.arguments))
        self._send(events.ArgumentsDone(*place, call.name, call.arguments))
        self._close(item)

    def _end(self, end: events.StatusDetails, calls: list[ToolCallDelta] | None = None) -> None:
        self.answer.cancel()
        if self.message:
            self._close_message(self.message, end.type == "completed")
            # Text runs ahead of speech, and what was never spoken cannot have been heard.
            if self._session.speaks and end.type in ("cancelled", "failed"):
                self.message.truncate(self.spoken_ms)
        for written in calls or ():
            self._write_call(written)
        usage = self.answer.usage(self._tokens)
        shown = structs.replace(self._shown, status=end.type, status_details=end, usage=usage)
        if self._session.return_details and (details := self.answer.details()):
            shown.details = details
        self._send(events.ResponseDone(structs.replace(shown, output=self._output)))
        self._call.lifecycle.stats.call_responses.labels(end.type).inc()
        self.has_begun.set()
        self._on_end(self)
