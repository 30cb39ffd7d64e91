"""One live call: what each of the client's events does."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from starlette.types import Message, Receive

from omnipipe.preprocessor.admission.output_memory import BufferCharge
from omnipipe.preprocessor.api.http.websocket import REFUSAL
from omnipipe.preprocessor.api.realtime import audio
from omnipipe.preprocessor.api.realtime import client_events as client
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.answering.responder import Responder
from omnipipe.preprocessor.api.realtime.answering.transcripts import Transcripts
from omnipipe.preprocessor.api.realtime.history.files import CallFiles
from omnipipe.preprocessor.api.realtime.history.items import Item
from omnipipe.preprocessor.api.realtime.listening.turns import Turns
from omnipipe.preprocessor.api.realtime.outbox import CallEnded
from omnipipe.preprocessor.api.realtime.session import Session
from omnipipe.preprocessor.api.realtime.setup import Setup, check_voice, lack_of_speech, set_up
from omnipipe.preprocessor.api.realtime.state import CallState
from omnipipe.preprocessor.request import MediaRef
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import CallLimits


class Call:
    def __init__(
        self, state: CallState, files: CallFiles, limits: CallLimits, for_audio: BufferCharge
    ) -> None:
        self._state = state
        self._files = files
        self._limits = limits
        self._send = state.outbox.send
        self._expires_at = int(time.time() + limits.max_call_duration)
        self._share = state.history_bytes()
        self._is_handling = False
        self.responder = Responder(state)
        self.transcripts = Transcripts(state, self.responder)
        self.turns = Turns(
            state, self.responder, self.transcripts, limits.max_call_bytes, for_audio, self._tidy
        )
        self.last_event = time.monotonic()

    async def read(self, receive: Receive) -> NoReturn:
        """Events take effect one at a time, in order. One that is refused changes nothing."""
        self._send(events.SessionCreated(self._session_shown()))
        while True:
            await self._take(await receive())
            await asyncio.sleep(0)  # events that have already come would let no other call run
            self._state.outbox.check()

    def keep_to_share(self) -> None:
        """Gives scratch space back when more calls open, even if this caller sends nothing."""
        share = self._state.history_bytes()
        # An event that is being handled may have a file that no item has yet.
        if share == self._share or self._is_handling:
            return
        self._share = share
        if self._files.size > share:
            self._state.make_room(self._state.setup)
            self._files.may_have_unused = True
            self._tidy()

    async def _take(self, message: Message) -> None:
        if message["type"] != "websocket.receive":
            raise CallEnded("refused" if REFUSAL in message else "hung_up", message.get(REFUSAL))
        self.last_event, self._is_handling, event_id = time.monotonic(), True, None
        try:
            content = message["bytes"] if message.get("text") is None else message["text"]
            fields = client.fields_of(content, self._limits.max_call_bytes)
            event_id = client.id_of(fields)
            await self._handle(client.event_of(fields, self._state.setup.session))
        except RequestError as error:
            self._state.outbox.error(error, event_id)
        self._is_handling = False
        self._tidy()

    async def _handle(self, event: client.ClientEvent) -> None:
        conversation = self._state.conversation
        match event:
            case client.AudioAppend():
                await self.turns.append(event.audio)
                return
            case client.AudioCommit():
                await self.turns.commit()
            case client.AudioClear():
                self.turns.clear()
            case client.SessionUpdate():
                await self._update(event)
            case client.ItemCreate():
                await self._create_item(event)
            case client.ItemRetrieve():
                await self._retrieve(
                    conversation.get(event.item_id, "item_retrieve_invalid_item_id")
                )
            case client.ItemTruncate():
                self._truncate(event)
            case client.ItemDelete():
                with self.responder.editing(conversation.find(event.item_id)):
                    conversation.delete(event.item_id)
                    self._send(events.ItemDeleted(event.item_id))
                self._files.may_have_unused = True
            case client.ResponseCreate():
                await self._create_response(event)
            case client.ResponseCancel():
                self.responder.cancel(event.response_id)
        self.turns.renew_head_start()

    async def _update(self, event: client.SessionUpdate) -> None:
        setup = self._state.setup = await self._set_up(event.session, "session")
        self.turns.follow_session()
        self._send(events.SessionUpdated(self._session_shown()))
        if lack := lack_of_speech(event.session, setup.served, "session"):
            raise lack

    async def _set_up(self, session: Session, place: str) -> Setup:
        lifecycle = self._state.lifecycle
        try:
            served, planner = lifecycle.offered.named(session.model), lifecycle.pipeline.planner
            setup = await asyncio.to_thread(set_up, session, served, planner, self._state.id)
            check_voice(setup, lifecycle.pairing.voices)
            return setup
        except RequestError as error:
            param = f"{place}.{error.param}".rstrip(".").replace("].function.", "].")
            raise RequestError(error.message, error.code, error.status, param) from None

    async def _create_item(self, event: client.ItemCreate) -> None:
        self._state.conversation.check_place(event.item.id, event.previous_item_id)
        item = await self._item(event.item, "item")
        self._state.announce(item, self._state.add(item, event.previous_item_id))
        self.transcripts.add(item)

    async def _item(self, new: client.NewItem, place: str) -> Item:
        encoding = self._state.setup.session.audio.input.format.type
        return await self._state.intake.item(new, encoding, place)

    async def _retrieve(self, item: Item) -> None:
        shown = item.shown()
        for part, content in zip(list(item.parts), shown.content or (), strict=False):
            if part.type == "input_audio" and part.medium:
                pcm = (await self._files.read(part.medium))[audio.WAV_HEADER_BYTES :]
                content.audio = audio.encoded(pcm, part.encoding)
        self._send(events.ItemRetrieved(shown))

    def _truncate(self, event: client.ItemTruncate) -> None:
        if not self._state.conversation.was_dropped(event.item_id):
            item = self._state.conversation.get(event.item_id, "item_truncate_invalid_item_id")
            if [part.type for part in item.parts] != ["output_audio"]:
                why = "only a spoken answer can be truncated"
                raise RequestError(why, "unsupported_content_type", param="item_id")
            with self.responder.editing(item):
                item.truncate(event.audio_end_ms)
        self._send(events.ItemTruncated(event.item_id, event.content_index, event.audio_end_ms))

    async def _create_response(self, event: client.ResponseCreate) -> None:
        config, setup = event.response, self._state.setup
        self.responder.check_free(config)
        if any(getattr(config, name) != value for name, value in setup.session):
            setup = await self._set_up(config, "response")
        items = None
        if config.input is not None:
            items = [await self._input(new, at) for at, new in enumerate(config.input)]
        self.responder.create(setup, config, items)

    async def _input(self, new: client.NewItem, index: int) -> Item:
        place = f"response.input[{index}]"
        if new.type == "item_reference":
            return self._state.conversation.get(new.id or "", "item_not_found", f"{place}.id")
        await asyncio.sleep(0)
        # Ids name a request's media, and a client's may be those of other items.
        return await self._item(new.model_copy(update={"id": place}), place)

    def _session_shown(self) -> dict[str, Any]:
        shown = self._state.setup.session.as_json()
        shown["audio"]["input"] = {"transcription": None, "turn_detection": None} | shown["audio"][
            "input"
        ]
        identity = {"id": self._state.id, "object": "realtime.session"}
        return shown | identity | {"expires_at": self._expires_at}

    def _tidy(self) -> None:
        self._files.tidy(self._media_in_use)

    def _media_in_use(self) -> Iterator[MediaRef]:
        for item in filter(None, [*self._state.conversation.items, self.turns.paused]):
            yield from item.media
        yield from self.responder.media()
        if self.transcripts.medium:
            yield self.transcripts.medium
