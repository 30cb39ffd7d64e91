"""The thinker's side of one request's connection; `protocol.exchange` has the messages."""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

from opentelemetry.trace import StatusCode, get_current_span

from omnipipe.pod import logs, tracing
from omnipipe.pod.tasks import both, first
from omnipipe.protocol import wire
from omnipipe.protocol.exchange import (
    Accepted,
    Alive,
    Busy,
    Data,
    End,
    Failed,
    Hello,
    Need,
    NotCached,
    Offer,
    PromptLogprobs,
    Started,
    WireMessage,
)
from omnipipe.thinker.encoder.cache import Claim
from omnipipe.thinker.engines.interface import Job
from omnipipe.thinker.errors import AdapterError, BusyError, EngineError, NoRoomError, PromptError
from omnipipe.thinker.server.extra_outputs import ExtraOutputs
from omnipipe.thinker.server.socket_reader import SocketReader
from omnipipe.thinker.server.state import ThinkerState
from omnipipe.thinker.server.validation import validate
from omnipipe.thinker.server.workload import Needs, Slot

log = logging.getLogger(__name__)

OFFER_SECONDS = 30.0
DATA_SECONDS = 900.0
"""A medium's first data can follow minutes of decoding, as when a video has few key frames."""
READ_SECONDS = 1800.0
"""How long one send may wait. A preprocessor drops stalled clients itself, so this is only for one
that has frozen, and must outlast a slow client working through the kernel's buffers."""
LINGER_SECONDS = 5.0
_REQUEST_ID_LENGTH = 128


class Exchange:
    def __init__(
        self, thinker: ThinkerState, reader: SocketReader, writer: asyncio.StreamWriter
    ) -> None:
        self._thinker = thinker
        self._reader = reader
        self._writer = writer
        self._connection = wire.Connection(reader, writer, wire.TO_THINKER)
        self._silence = asyncio.timeout(None)
        self._accepted = False
        self._started = False
        self._generated = 0
        self._needs = Needs()
        # So that a send returns only once the kernel has it, and closing loses nothing.
        writer.transport.set_write_buffer_limits(0)

    async def run(self) -> None:
        try:
            with self._thinker.drain.working():
                if last := await self._last_message():
                    await self._send(last)
                    await self._linger()
        except TimeoutError:
            log.warning("closed a connection whose peer was silent for too long")
        except OSError:
            log.debug("the peer hung up")
        finally:
            self._connection.abort()
            # It holds its task, whose traceback holds this and the request's embeddings: a cycle.
            del self._silence

    async def _last_message(self) -> WireMessage | None:
        try:
            async with asyncio.timeout(OFFER_SECONDS):
                version = (await self._reader.readexactly(len(wire.PREAMBLE)))[-1]
                if version != wire.VERSION:
                    message = f"wire version {version} is not this thinker's {wire.VERSION}"
                    return self._failed(Failed("fingerprint_mismatch", message))
                offer: Offer | Hello = await self._receive(Offer, Hello)
        except asyncio.IncompleteReadError:
            return None
        except PromptError as error:
            return self._failed(Failed("invalid_prompt", str(error)))
        if isinstance(offer, Hello):
            speaker = self._thinker.model.speaker
            voices = tuple(speaker.talker.voices) if speaker else ()
            return self._mismatch(offer) or Alive(self._thinker.adapters.refused, voices)
        if mismatch := self._mismatch(offer):
            return self._failed(mismatch)
        logs.request_id.set(offer.request_id[:_REQUEST_ID_LENGTH])
        with tracing.server_span("thinker", offer.traceparent) as span:
            span.set_attribute("omnipipe.request_id", logs.request_id.get())
            began, last = time.perf_counter(), None
            try:
                return (last := await self._outcome(offer))
            finally:
                self._log_end(offer, last, time.perf_counter() - began)

    def _mismatch(self, offer: Offer | Hello) -> Failed | None:
        token = self._thinker.settings.thinker_token
        if token and not hmac.compare_digest(_digest(offer.token), _digest(token)):
            return Failed("unauthorized", "wrong token; both tiers need the same --thinker-token")
        if offer.fingerprint != (ours := self._thinker.model.checkpoint.fingerprint):
            return Failed("fingerprint_mismatch", f"this thinker's model has fingerprint {ours}")
        return None

    async def _outcome(self, offer: Offer) -> WireMessage | None:
        try:
            if reason := self._thinker.refusing:
                raise BusyError(reason)
            with _frames_cleared(), self._thinker.adapters.using(offer.adapter) as adapter:
                return await self._serve(offer, adapter)
        except BusyError as error:
            self._thinker.offers.labels("busy").inc()
            workload = self._thinker.workload
            others_fit = not (self._thinker.refusing or workload.full)
            weight = workload.weight(offer.prompt.length, self._needs)
            keeps_room = (
                others_fit
                and isinstance(error, NoRoomError)
                and self._thinker.priority.refused(offer.ticket, offer.waited_seconds, self._needs)
            )
            return Busy(str(error), weight, others_fit, keeps_room)
        except PromptError as error:
            return self._failed(Failed("invalid_prompt", str(error)))
        except AdapterError as error:
            return self._failed(Failed("adapter_refused", str(error)))
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            if not isinstance(error, EngineError):
                log.error("a request failed: %s", logs.without_message(error))
            self._thinker.suspect.set()
            failed = self._failed(Failed("engine_error", str(error)))
            # A broken connection sends a request that has no tokens yet to another thinker.
            return None if self._thinker.dead and not self._started else failed

    async def _serve(self, offer: Offer, adapter: str) -> End | NotCached:
        thinker, model = self._thinker, self._thinker.model
        validate(offer.prompt, offer.sampling, model.bounds, model.encoders)
        model.engine.check(offer.prompt, offer.sampling)
        thinker.cache.check_fits(offer.prompt.media)
        extras = ExtraOutputs(offer, model)
        media = offer.prompt.media
        self._needs = replace(extras.needs, embedding_bytes=thinker.cache.bytes_for(media))
        thinker.workload.check_slot()
        await thinker.schemas.check(offer.sampling)
        missing = thinker.cache.missing(media)
        if offer.sendable is not None and not set(missing) <= set(offer.sendable):
            return NotCached(missing)
        kept = thinker.priority.kept_from(offer.ticket)
        with (
            thinker.workload.take_slot(self._needs, kept) as slot,
            thinker.cache.claim(media, kept.embedding_bytes) as claim,
        ):
            self._accepted = True
            thinker.priority.accepted(offer.ticket)
            thinker.offers.labels("accepted").inc()
            await self._send(Accepted(claim.ask()))
            answer = self._answer(offer, adapter, claim, slot, extras)
            return await first(self._take_data(claim), answer, self._show_life(offer))

    async def _show_life(self, offer: Offer) -> NoReturn:
        """Sends Alive as often as the offer asks, and ends the request if the thinker stalls."""
        while True:
            try:
                async with asyncio.timeout(offer.alive_seconds or None):
                    await self._thinker.stalled.wait()
            except TimeoutError:
                await self._send(Alive())
            else:
                raise EngineError(self._thinker.dead)

    async def _take_data(self, claim: Claim) -> NoReturn:
        """Receives the media. Since it is always reading, it also notices a hang-up."""
        async with self._silence:
            while True:
                self._expect_data(claim)
                self._reader.expected_bytes = claim.owed_bytes
                data = await self._receive(Data)
                self._silence.reschedule(None)
                self._thinker.encoders.add(claim, claim.feed(data.key, data.offset, data.chunk))
                await self._thinker.encoders.room(claim)

    async def _answer(
        self, offer: Offer, adapter: str, claim: Claim, slot: Slot, extras: ExtraOutputs
    ) -> End:
        """The talker does not wait for the new media: it has the earlier turns to read."""
        extras.look_up(self._thinker.hidden_states, adapter)
        text = self._text(offer, adapter, claim, slot, extras)
        return extras.end(await both(text, extras.send(self._send)))

    async def _text(
        self, offer: Offer, adapter: str, claim: Claim, slot: Slot, extras: ExtraOutputs
    ) -> End:
        workload = self._thinker.workload
        accepted = time.perf_counter()
        while not claim.arrived:
            await self._follow(claim)
        arrived = time.perf_counter()
        workload.count(slot, unprefilled=offer.prompt.length)
        while not claim.ready:
            await self._follow(claim)
        encoded = time.perf_counter()
        embeddings = {key: encoding.embeddings for key, encoding in claim.encodings.items()}
        job = extras.capturing(Job(offer.prompt, offer.sampling, embeddings, adapter=adapter))
        return await self._write(job, slot, extras, (accepted, arrived, encoded))

    async def _write(
        self, job: Job, slot: Slot, extras: ExtraOutputs, times: tuple[float, float, float]
    ) -> End:
        async with contextlib.aclosing(self._thinker.model.engine.generate(job)) as outputs:
            while not isinstance(output := await anext(outputs), End):
                if isinstance(output, Started):
                    self._started = True
                    self._thinker.workload.count(slot, unprefilled=0)
                    await self._send(_timed(output, *times))
                elif isinstance(output, PromptLogprobs):
                    await self._send(output)
                else:
                    self._generated += len(output.ids)
                    await self._send(output)
                    extras.follow(output)
                    if extras.text_is_complete:
                        output = End("stop")
                        break
        extras.finish()
        return output

    async def _follow(self, claim: Claim) -> None:
        """Wait for news of the request's media, and ask for those whose sender has gone."""
        await claim.changed.wait()
        claim.changed.clear()
        if error := claim.error:
            raise type(error)(*error.args)  # a copy, since several requests may share it
        for key in claim.ask():
            self._expect_data(claim)
            await self._send(Need(key))

    def _expect_data(self, claim: Claim) -> None:
        if claim.owed and self._silence.when() is None:
            self._silence.reschedule(asyncio.get_running_loop().time() + DATA_SECONDS)

    async def _receive(self, *expected: type[wire.M]) -> wire.M:
        try:
            message = await self._connection.receive()
        except wire.WireError as error:
            if self._reader.at_eof():
                raise
            raise PromptError(str(error)) from error
        if not isinstance(message, expected):
            raise PromptError(f"{type(message).__name__} came in place of {expected[0].__name__}")
        return message

    async def _send(self, message: WireMessage) -> None:
        async with asyncio.timeout(READ_SECONDS):
            await self._connection.send(message)

    async def _linger(self) -> None:
        """Closing with data unread would reset the connection, and could lose the last message."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                if not self._writer.is_closing():
                    self._writer.write_eof()
                await self._reader.discard()

    def _log_end(self, offer: Offer, last: WireMessage | None, seconds: float) -> None:
        if isinstance(last, Busy | NotCached):  # not an end: the request will be offered again
            log.debug("busy: %s", last.reason if isinstance(last, Busy) else "media not cached")
            return
        outcome = "interrupted"
        if isinstance(last, End | Failed):
            outcome = last.reason if isinstance(last, End) else last.code
        log.info(
            "ended (%s) in %.3f s: prompt_tokens=%d media=%d completion_tokens=%d",
            outcome,
            seconds,
            offer.prompt.length,
            len(offer.prompt.media),
            self._generated,
        )

    def _failed(self, failed: Failed) -> Failed:
        if not self._accepted:
            self._thinker.offers.labels("refused").inc()
        # Why a prompt is invalid is for its sender alone: it can quote a schema or a regex.
        why = "the client was told why" if failed.code == "invalid_prompt" else failed.message
        log.warning("%s: %s", failed.code, why)
        get_current_span().set_status(StatusCode.ERROR, failed.code)
        return failed


@contextlib.contextmanager
def _frames_cleared() -> Iterator[None]:
    """An error refers to its task and back, which would keep embeddings until a collection."""
    try:
        yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)
        raise


def _timed(started: Started, accepted: float, arrived: float, encoded: float) -> Started:
    transfer, encoders = arrived - accepted, encoded - arrived
    prefill = time.perf_counter() - encoded
    stages = {"transfer": transfer, "towers": encoders, "prefill": prefill}
    get_current_span().set_attributes({f"omnipipe.{name}_seconds": s for name, s in stages.items()})
    return Started(started.cached_tokens, transfer, encoders, prefill)


def _digest(token: str) -> bytes:
    """Digests have one length, so comparing them does not leak the token's length."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()
