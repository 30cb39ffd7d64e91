"""One request for an answer, on any route, from its first byte to its last, however it ends."""

import asyncio
import contextlib
import logging
import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from opentelemetry.trace import StatusCode
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from omnipipe.pod import logs, tasks, tracing
from omnipipe.pod.drain import Drain
from omnipipe.preprocessor.admission.fairness import key_name
from omnipipe.preprocessor.admission.output_memory import OutputMemoryBudget
from omnipipe.preprocessor.admission.queue import QueueSlot, RequestQueue, Stored
from omnipipe.preprocessor.api.common.reply import Reply
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.http import parse_cost
from omnipipe.preprocessor.api.http.connection import ClientConnection, HungUp
from omnipipe.preprocessor.api.http.keys import Keys
from omnipipe.preprocessor.api.http.models import ServedModels
from omnipipe.preprocessor.api.routes import Route
from omnipipe.preprocessor.pipeline import Pipeline
from omnipipe.preprocessor.request import Request
from omnipipe.preprocessor.routing.pairing import Pairing
from omnipipe.preprocessor.routing.router import MismatchError
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.metrics import Outcome

log = logging.getLogger(__name__)

_REQUEST_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")


@dataclass
class Record:
    """How a request ended."""

    outcome: Outcome = "cancelled"
    code: str = ""

    def failed(self, error: Exception) -> RequestError:
        failure = as_request_error(error)
        self.outcome, self.code = _outcome(failure), f" ({failure.status} {failure.code})"
        return failure


@dataclass(frozen=True)
class Lifecycle:
    models: ServedModels
    keys: Keys
    queue: RequestQueue
    output_budget: OutputMemoryBudget
    pool: Pool
    pipeline: Pipeline
    pairing: Pairing
    drain: Drain
    stats: Stats
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it to end every running request with an error."""

    @property
    def served(self) -> ServedModel:
        """The base model, with the adapters that it has now."""
        return self.models.current

    @property
    def offered(self) -> ServedModel:
        """`served`, less what the thinkers lack: the adapters that they refuse, and a talker."""
        served, pairing = self.served, self.pairing
        adapters = tuple(name for name in served.adapters if name not in pairing.refused_adapters)
        voice = None if pairing.voices == () else served.capabilities.voice
        capabilities = replace(served.capabilities, voice=voice)
        return replace(served, adapters=adapters, capabilities=capabilities)

    async def __call__(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        given = headers.get("x-request-id", "")
        tracker = RequestTracker(
            given if _REQUEST_ID.fullmatch(given) else uuid.uuid4().hex, self.stats
        )
        client = ClientConnection(scope, receive, send, partial(self._reply_headers, tracker))
        with (
            self.drain.working(),
            self.recording(route.name, tracker, headers.get("traceparent", "")) as record,
        ):
            try:
                tracker.key_name = self.keys.check(headers.get("authorization", ""))
                key_name.set(tracker.key_name)
                await tasks.first(self._serve(route, client, tracker), self._stop())
                record.outcome = "ok"
            except HungUp:
                pass
            except Exception as error:
                failure = record.failed(error)
                with contextlib.suppress(HungUp):
                    await client.fail(failure)
        if client.lingers:
            with contextlib.suppress(HungUp):
                await client.linger()

    @contextlib.contextmanager
    def recording(self, name: str, tracker: RequestTracker, traceparent: str) -> Iterator[Record]:
        """Gives a request its span, and at its end its log line and its metrics."""
        logs.request_id.set(tracker.request_id)
        record = Record()
        with tracing.server_span(name, traceparent) as span:
            try:
                yield record
            finally:
                outcome = record.outcome
                span.set_attributes({"request.id": tracker.request_id, "outcome": outcome})
                if outcome == "server_error":
                    span.set_status(StatusCode.ERROR)
                log.info("%s %s%s in %.3f s", name, outcome, record.code, tracker.end(outcome))

    async def _serve(self, route: Route, client: ClientConnection, tracker: RequestTracker) -> None:
        with self.output_budget.share() as hold:
            with self.queue.join() as slot:
                answering = self._read_and_answer(route, client, slot, tracker, hold)
                reply = await tasks.first(slot.eviction(), answering)
            await reply.end()

    async def _read_and_answer(
        self,
        route: Route,
        client: ClientConnection,
        slot: QueueSlot,
        tracker: RequestTracker,
        hold: Callable[[int], None],
    ) -> Reply:
        with tracker.stage("fetch"):
            chunks = client.body(self.served.media.limits.max_body_bytes)
            body = await slot.store(chunks, hashed=False)

        async def answer() -> Reply:
            base, pipeline = self.served, self.pipeline
            with tracker.stage("fetch"):
                request, style = await self._parse(route, client.content_type, body, base)
                await slot.drop(body)
            served = base.named(request.adapter)
            reply = route.reply(client, served, pipeline.vocabulary, style, hold, tracker)
            await tasks.first(pipeline.answer(request, slot, tracker, reply), reply.keep_open())
            return reply

        return await tasks.first(answer(), client.hang_up())

    async def _parse(
        self, route: Route, content_type: str, body: Stored, base: ServedModel
    ) -> tuple[Request, ReplyOptions]:
        source = body.source
        parse = partial(route.parser(content_type), source, base)
        if isinstance(source, bytes) and (not route.takes_json or parse_cost.is_light(source)):
            return parse()
        if not route.takes_json:
            return await self.pool.run(parse, parse_cost.cost_of_bytes(body.size))
        if isinstance(source, bytes):
            return await self.pool.run(parse, parse_cost.cost_of_json(source))
        usual = parse_cost.usual_cost_of_json(body.size)
        attempt = partial(parse_cost.parse_within, usual.memory, parse, source)
        result = await self.pool.run(attempt, usual)
        return await self.pool.run(parse, result) if isinstance(result, Cost) else result

    async def _stop(self) -> None:
        await self.stopping.wait()
        raise RequestError("the server is shutting down", "shutting_down", 503)

    def _reply_headers(self, tracker: RequestTracker) -> dict[str, str]:
        headers = {"x-request-id": tracker.request_id, "server-timing": tracker.server_timing()}
        # While draining, make clients connect anew, which takes them to another pod.
        return headers | {"connection": "close"} if self.drain.begun else headers


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    log.error("a request failed unexpectedly: %s", logs.without_message(error))
    return RequestError("the server failed; its log has the cause", "internal_error", 500)


def _outcome(error: RequestError) -> Outcome:
    if error.status == 429 or (error.code == "no_thinker" and not isinstance(error, MismatchError)):
        return "overloaded"
    return "server_error" if error.status >= 500 else "client_error"
