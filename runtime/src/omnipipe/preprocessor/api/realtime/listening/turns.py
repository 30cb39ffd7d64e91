"""Taking turns: what the caller's speech and silence set off."""

import asyncio
import contextlib
from collections.abc import Callable

from omnipipe.preprocessor.admission.output_memory import BufferCharge
from omnipipe.preprocessor.api.realtime import audio
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.answering.responder import Responder
from omnipipe.preprocessor.api.realtime.answering.transcripts import Transcripts
from omnipipe.preprocessor.api.realtime.history.intake import SHORTEST_AUDIO_MS, check_takes
from omnipipe.preprocessor.api.realtime.history.items import Item
from omnipipe.preprocessor.api.realtime.listening.buffer import InputBuffer
from omnipipe.preprocessor.api.realtime.listening.detection import Signal
from omnipipe.preprocessor.api.realtime.session import ServerVad
from omnipipe.preprocessor.api.realtime.state import CallState
from omnipipe.protocol.errors import RequestError, blaming, over_limit
from omnipipe.protocol.units import format_bytes

_SLICE_MS = 256
"""A long append is heard in slices, between which the other calls are served."""
_QUIET_MS = 30_000
"""How much audio without speech is kept, as padding or for a commit by the client."""
_TIMEOUT_TURN_MS = 1000
_HEAD_START_MS = 60_000
"""A longer turn gets no head start, since each of its pauses would encode all of it again."""


class Turns:
    def __init__(
        self,
        call: CallState,
        responder: Responder,
        transcripts: Transcripts,
        limit: int,
        charge: BufferCharge,
        tidy: Callable[[], None],
    ) -> None:
        """`tidy` removes unused files, of which every pause in a turn leaves one."""
        self._tidy = tidy
        self._call = call
        self._responder = responder
        self._transcripts = transcripts
        self._limit = limit
        self._charge = charge
        self._buffer = InputBuffer(call.setup.session.audio.input.format.type)
        self._rules = call.setup.session.detection
        self._item_id = events.new_id("item")
        self._quiet_since_ms = 0.0
        self._said_it_is_deaf = False
        self.paused: Item | None = None
        """The turn as it will be if the present silence ends it."""

    @property
    def under_way(self) -> bool:
        return self._buffer.turn_start_ms is not None

    def follow_session(self) -> None:
        session = self._call.setup.session
        if session.audio.input.format.type != self._buffer.encoding:
            self._forget()
            self._buffer = InputBuffer(session.audio.input.format.type, self._buffer.end_ms)
        if not (self._rules and session.detection):
            self._resume()
            self._buffer.stop_listening()
            self._quiet_since_ms = self._buffer.end_ms
        self._rules = session.detection

    async def append(self, text: str) -> None:
        if self._said_it_is_deaf:  # a microphone would get fifty errors a second
            return
        self._said_it_is_deaf = "audio" not in self._call.setup.served.kinds
        check_takes(self._call.setup.served, "audio")
        with blaming("audio"):
            pcm = audio.decoded(text, self._buffer.encoding)
        if not self._rules:
            if lack := self._reserve(len(self._buffer) + len(pcm)):
                raise _with_outcome(lack, "this audio was left out; commit or clear the buffer")
            self._buffer.append(pcm)
            return
        step = _SLICE_MS * self._buffer.bytes_a_ms
        for at in range(0, len(pcm), step):
            if at:
                await asyncio.sleep(0)
            self._buffer.append(pcm[at : at + step])
            try:
                await self._listen(self._rules)
            except RequestError as error:  # one turn's fault, and the rest may hold others
                self._call.outbox.error(error)

    async def commit(self) -> None:
        check_takes(self._call.setup.served, "audio")
        start = self._buffer.turn_start_ms or self._buffer.start_ms
        if (held := self._buffer.end_ms - start) < SHORTEST_AUDIO_MS:
            why = f"the buffer has {held} ms of audio; a turn needs {SHORTEST_AUDIO_MS} ms"
            raise RequestError(why, "input_audio_buffer_commit_empty")
        self._resume()
        self._add(await self._turn(start))
        self._forget()

    def clear(self) -> None:
        self._forget()
        self._call.outbox.send(events.AudioCleared())

    def renew_head_start(self) -> None:
        """Call it when the conversation or the session may have changed."""
        if self.paused and self._rules and self._rules.create_response:
            with contextlib.suppress(RequestError):  # it is reported if the turn ends here
                self._responder.start_ahead(self.paused, self._rules.silence_duration_ms)
        else:
            self._responder.drop_head_start()

    async def _listen(self, rules: ServerVad) -> None:
        buffer = self._buffer
        for signal in buffer.listen(rules):
            await self._on(signal, rules)
        if (start := buffer.turn_start_ms) is None:
            await self._watch_silence(rules)
            buffer.discard_until(buffer.end_ms - min(_QUIET_MS, self._limit // buffer.bytes_a_ms))
            if self._reserve(len(buffer)):
                buffer.discard_until(buffer.end_ms - self._charge.free_bytes // buffer.bytes_a_ms)
                self._charge.shrink(len(buffer))
        elif lack := self._reserve(len(buffer)):
            self._resume()
            buffer.stop_listening()
            self._call.outbox.error(_with_outcome(lack, "the turn was ended there"))
            await self._end(start, buffer.end_ms, rules)

    async def _on(self, signal: Signal, rules: ServerVad) -> None:
        match signal.kind:
            case "started":
                self._buffer.discard_until(signal.start_ms)
                self._call.outbox.send(events.SpeechStarted(self._item_id, signal.start_ms))
                if rules.interrupt_response:
                    self._responder.interrupt()
            case "paused" if rules.create_response and signal.length_ms <= _HEAD_START_MS:
                with contextlib.suppress(RequestError):
                    self.paused = await self._turn(signal.start_ms, signal.end_ms)
                self.renew_head_start()
            case "resumed":
                self._resume()
            case "stopped":
                await self._end(signal.start_ms, signal.end_ms, rules)

    async def _end(self, start_ms: int, end_ms: int, rules: ServerVad) -> None:
        self._call.outbox.send(events.SpeechStopped(self._item_id, end_ms))
        try:
            self._add(self.paused or await self._turn(start_ms, end_ms))
            if rules.create_response:
                self._responder.answer_turn(rules.interrupt_response)
        finally:
            self._resume()
            self._buffer.discard_until(end_ms)
            self._charge.shrink(len(self._buffer))
            self._item_id, self._quiet_since_ms = events.new_id("item"), end_ms

    async def _watch_silence(self, rules: ServerVad) -> None:
        """`idle_timeout_ms` counts from when the last answer has been played."""
        now, unplayed = self._buffer.end_ms, self._responder.take_spoken_ms()
        if unplayed or self._responder.is_busy:
            self._quiet_since_ms = max(self._quiet_since_ms, now) + unplayed
        if rules.idle_timeout_ms and now - self._quiet_since_ms >= rules.idle_timeout_ms:
            start = max(self._buffer.start_ms, now - _TIMEOUT_TURN_MS)
            self._quiet_since_ms = now
            self._call.outbox.send(events.TimeoutTriggered(self._item_id, start, now))
            self._add(await self._turn(start, now))
            self._forget()
            self._responder.answer_turn(interrupting=False)

    async def _turn(self, start_ms: int, end_ms: int | None = None) -> Item:
        self._tidy()
        pcm = self._buffer.between(start_ms, end_ms)
        return await self._call.intake.turn(self._item_id, pcm, self._buffer.encoding)

    def _add(self, item: Item) -> None:
        self._call.conversation.check_place(item.id, None)
        previous_id = self._call.add(item)
        self._call.outbox.send(events.AudioCommitted(item.id, previous_id))
        self._call.announce(item, previous_id)
        self._transcripts.add(item)

    def _resume(self) -> None:
        self.paused = None
        self._responder.drop_head_start()

    def _forget(self) -> None:
        self._resume()
        self._buffer.clear()
        self._charge.resize(0)
        self._item_id, self._quiet_since_ms = events.new_id("item"), self._buffer.end_ms

    def _reserve(self, size: int) -> RequestError | None:
        """Reserves memory for a buffer of this size, or returns why it may not be so large."""
        if size > self._limit:
            found = f"one turn's audio passes {self._limit / self._buffer.bytes_a_ms / 1000:.0f} s"
            return over_limit(found, format_bytes(self._limit), "max_call_bytes", 413)
        try:
            self._charge.resize(size)
        except RequestError as error:
            return error
        return None


def _with_outcome(error: RequestError, outcome: str) -> RequestError:
    return RequestError(f"{error}; {outcome}", error.code, error.status)
