"""Transcripts of the caller's audio: one at a time, each after its turn's answer has begun."""

import asyncio
import time
from typing import NamedTuple, NoReturn

from msgspec import structs

from omnipipe.media.probes import AudioProbe
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.answering.answer import Answer
from omnipipe.preprocessor.api.realtime.answering.responder import Responder
from omnipipe.preprocessor.api.realtime.history.items import Item
from omnipipe.preprocessor.api.realtime.session import Transcription
from omnipipe.preprocessor.api.realtime.state import CallState
from omnipipe.preprocessor.api.transcription.parsing import TOKENS_PER_SECOND
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.preprocessor.request import MediaRef, Request, RequestMessage
from omnipipe.protocol.errors import RequestError

_MAX_WAITING = 64
_SPARE_TOKENS = 16
_GRACE_SECONDS = 0.1
"""A client that commits its own turns asks for the response a moment later."""


class _Wanted(NamedTuple):
    item: Item
    part: int
    options: Transcription
    since: float


class Transcripts:
    def __init__(self, call: CallState, responder: Responder) -> None:
        self._call = call
        self._responder = responder
        self._waiting = asyncio.Queue[_Wanted]()
        self.medium: MediaRef | None = None
        """The audio that is being transcribed."""

    def add(self, item: Item) -> None:
        if not (options := self._call.setup.session.audio.input.transcription):
            return
        for index, part in enumerate(item.parts):
            if part.type == "input_audio" and part.text is None:
                wanted = _Wanted(item, index, options, time.monotonic())
                if self._waiting.qsize() < _MAX_WAITING:
                    self._waiting.put_nowait(wanted)
                else:
                    why = f"{_MAX_WAITING} turns are already waiting for their transcripts"
                    self._fail(wanted, RequestError(why, "limit_exceeded", 429))

    async def write(self) -> NoReturn:
        while True:
            wanted = await self._waiting.get()
            await asyncio.sleep(wanted.since + _GRACE_SECONDS - time.monotonic())
            if response := self._responder.active:
                await response.has_begun.wait()
            try:
                await self._transcribe(wanted)
            except RequestError as error:
                self._fail(wanted, error)
            self.medium = None

    async def _transcribe(self, wanted: _Wanted) -> None:
        item, send = wanted.item, self._call.outbox.send
        if item not in self._call.conversation.items:
            raise RequestError("the item left the conversation first", "item_not_found")
        medium = self.medium = item.parts[wanted.part].medium
        assert medium and isinstance(medium.probe, AudioProbe)
        answer = Answer(self._call, self._request(medium, wanted.options), "realtime transcript")
        # A model that repeats itself would hold up the transcripts behind this one.
        text, tokens_left = "", _SPARE_TOKENS + medium.probe.seconds * TOKENS_PER_SECOND
        while True:
            delta = await answer.next()
            if delta.text:
                text += delta.text
                send(events.TranscriptionDelta(item.id, wanted.part, delta.text))
            tokens_left -= len(delta.token_ids) - delta.reasoning_tokens
            if delta.finish_reason or tokens_left <= 0:
                break
        answer.cancel()
        item.parts[wanted.part].text = text = text.strip()
        send(events.Transcribed(item.id, wanted.part, text, events.Duration(medium.probe.seconds)))

    def _request(self, medium: MediaRef, options: Transcription) -> Request:
        """The prompt of `/v1/audio/transcriptions`, sent to the thinker that has the audio."""
        setup = self._call.setup
        known = setup.served.capabilities.transcribing
        instruction = known.get((options.language or "").lower().partition("-")[0], known[""])
        system = (RequestMessage("system", (options.prompt,)),) if options.prompt else ()
        return Request(
            messages=(*system, RequestMessage("user", (medium, instruction))),
            options=setup.request.options,
            sampling=structs.replace(setup.served.sampling, temperature=0),
            max_tokens=None,
            stop=(),
            detokenizer=DetokenizerOptions(reasoning=setup.served.capabilities.reasons),
            tokens_per_second=TOKENS_PER_SECOND,
            prompt_param="audio",
            affinity=setup.request.affinity,
            adapter=setup.request.adapter,
        )

    def _fail(self, wanted: _Wanted, error: RequestError) -> None:
        failure = events.Error.of(error)
        self._call.outbox.send(events.NotTranscribed(wanted.item.id, wanted.part, failure))
