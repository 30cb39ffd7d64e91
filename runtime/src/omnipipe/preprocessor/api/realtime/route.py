"""`/v1/realtime`: who may open a call, and when it is closed."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from typing import NoReturn

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from omnipipe.pod import logs, tasks
from omnipipe.preprocessor.admission.fairness import key_name
from omnipipe.preprocessor.admission.output_memory import BufferCharge
from omnipipe.preprocessor.api.http.connection import ABORT
from omnipipe.preprocessor.api.http.cors import may_call
from omnipipe.preprocessor.api.http.errors import error_body, error_headers
from omnipipe.preprocessor.api.http.lifecycle import Lifecycle, as_request_error
from omnipipe.preprocessor.api.realtime.call import Call
from omnipipe.preprocessor.api.realtime.history.files import CallFiles
from omnipipe.preprocessor.api.realtime.history.intake import Intake
from omnipipe.preprocessor.api.realtime.outbox import CallEnded, Outbox
from omnipipe.preprocessor.api.realtime.server_events import new_id
from omnipipe.preprocessor.api.realtime.setup import Setup, first_session, set_up
from omnipipe.preprocessor.api.realtime.state import CallState
from omnipipe.protocol.errors import RequestError, over_limit

log = logging.getLogger(__name__)

PATH = "/v1/realtime"

_KEY_PROTOCOL = "openai-insecure-api-key."
_WATCH_SECONDS = 0.25
_CLOSING_SECONDS = 10.0
"""How long a call that must end waits for a moment between responses."""
_HISTORY_SHARE = 2
"""All calls' histories together take at most `--max-queue-bytes` divided by this."""


class Calls:
    """The ASGI application for a preprocessor's calls."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._settings = lifecycle.pipeline.settings
        self._limits = self._settings.calls
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._charged() as charge:
            outbox = Outbox(send, self._limits.max_call_bytes, charge)
            await self._serve(WebSocket(scope, receive, send), receive, outbox)

    async def _serve(self, socket: WebSocket, receive: Receive, outbox: Outbox) -> None:
        scope, call_id, began = socket.scope, new_id("sess"), time.monotonic()
        logs.request_id.set(call_id)
        try:
            setup = self._admit(socket, call_id)
        except RequestError as error:
            self._record(end := CallEnded("refused", error), began)
            # A browser shows a page nothing of a failed handshake.
            if not scope["subprotocols"] or error.status == 403:
                refusal = JSONResponse(error_body(error), error.status, error_headers(error))
                await socket.send_denial_response(refusal)
                return
            await _accept(socket, call_id)
        else:
            with self._counted(), self._charged() as for_audio:
                await _accept(socket, call_id)
                end = await self._hold(socket, receive, outbox, setup, call_id, for_audio)
            self._record(end, began)
        if end.reason != "hung_up":
            try:
                await outbox.close(end)
            except OSError:
                scope["state"][ABORT]()

    def _admit(self, socket: WebSocket, call_id: str) -> Setup:
        origin, lifecycle = socket.headers.get("origin"), self._lifecycle
        if origin and not may_call(
            origin, socket.headers.get("host", ""), self._settings.allowed_origins
        ):
            why = "pages of this origin may not call (the server's --allowed-origins)"
            raise RequestError(why, "origin_not_allowed", 403)
        key_name.set(lifecycle.keys.check(_authorization(socket)))
        served = lifecycle.offered.named(socket.query_params.get("model", ""))
        if lifecycle.drain.refusing:
            raise _shutting_down()
        if self._open >= (most := self._limits.max_calls):
            raise over_limit(f"this would be call {self._open + 1}", str(most), "max_calls", 429)
        return set_up(first_session(served), served, lifecycle.pipeline.planner, call_id)

    @contextlib.contextmanager
    def _charged(self) -> Iterator[BufferCharge]:
        charge = self._lifecycle.output_budget.for_call(self._limits.max_call_bytes)
        try:
            yield charge
        finally:
            charge.resize(0)

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        def count(change: int) -> None:
            self._open += change
            stats = self._lifecycle.stats
            stats.calls_open.set(self._open)
            stats.call_load.set(self._open / self._limits.max_calls)

        count(+1)
        try:
            with self._lifecycle.drain.working():
                yield
        finally:
            count(-1)

    async def _hold(
        self,
        socket: WebSocket,
        receive: Receive,
        outbox: Outbox,
        setup: Setup,
        call_id: str,
        for_audio: BufferCharge,
    ) -> CallEnded:
        lifecycle = self._lifecycle
        files = CallFiles(lifecycle.queue, call_id)
        state = CallState(
            call_id,
            socket.headers.get("traceparent", ""),
            lifecycle,
            outbox,
            Intake(lifecycle.pipeline, setup.served, files),
            setup,
            lambda: lifecycle.queue.limits.max_queue_bytes // _HISTORY_SHARE // self._open,
        )
        call, end = Call(state, files, self._limits, for_audio), CallEnded("hung_up")
        try:
            async with state.tasks as group:
                group.create_task(call.read(receive))
                group.create_task(call.transcripts.write())
                group.create_task(outbox.deliver())
                group.create_task(self._watch(call, _authorization(socket)))
        except ExceptionGroup as failures:
            cause = tasks.first_of(failures)
            end = (
                cause
                if isinstance(cause, CallEnded)
                else CallEnded("failed", as_request_error(cause))
            )
        finally:
            files.close()
        call.responder.close(end.error)
        return end

    async def _watch(self, call: Call, authorization: str) -> NoReturn:
        lifecycle, limits = self._lifecycle, self._limits
        expiry, active = time.monotonic() + limits.max_call_duration, time.monotonic()
        drain_closing = min(_CLOSING_SECONDS, self._settings.drain_timeout / 2)
        while not lifecycle.stopping.is_set():
            now, is_busy = time.monotonic(), call.responder.is_busy
            is_between = not is_busy and not call.turns.under_way
            active = (
                now if is_busy or call.responder.ended.is_set() else max(active, call.last_event)
            )
            if now - active > limits.call_idle_timeout:
                idle = f"{limits.call_idle_timeout:g} s"
                raise CallEnded("idle", over_limit("the call was idle", idle, "call_idle_timeout"))
            if now > expiry + (0 if is_between else _CLOSING_SECONDS):
                longest = f"{limits.max_call_duration:g} s"
                why = over_limit("the call went on", longest, "max_call_duration").message
                raise CallEnded("too_long", RequestError(why, "session_expired"))
            if is_between and now > lifecycle.drain.deadline - drain_closing:
                break
            try:
                lifecycle.keys.check(authorization)
            except RequestError as error:
                raise CallEnded("refused", error) from None
            call.keep_to_share()
            call.responder.ended.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WATCH_SECONDS):
                    await call.responder.ended.wait()
        raise CallEnded("drained", _shutting_down())

    def _record(self, end: CallEnded, began: float) -> None:
        self._lifecycle.stats.calls.labels(end.reason).inc()
        code = f" ({end.error.code})" if end.error else ""
        log.info("call %s%s after %.1f s", end.reason, code, time.monotonic() - began)


def advice_for(path: str) -> str:
    """For a plain HTTP request, which may have lost its upgrade in a proxy."""
    return f"; a live call is a WebSocket to {PATH}" if path.startswith(PATH) else ""


def _authorization(socket: WebSocket) -> str:
    """A browser cannot set a WebSocket's headers, so it offers the key as a subprotocol."""
    offered = (name for name in socket.scope["subprotocols"] if name.startswith(_KEY_PROTOCOL))
    as_headers = (f"Bearer {name.removeprefix(_KEY_PROTOCOL)}" for name in offered)
    return socket.headers.get("authorization") or next(as_headers, "")


async def _accept(socket: WebSocket, call_id: str) -> None:
    offered = socket.scope["subprotocols"]
    protocol = "realtime" if "realtime" in offered else next(iter(offered), None)
    await socket.accept(protocol, [(b"x-request-id", call_id.encode())])


def _shutting_down() -> RequestError:
    return RequestError("the server is shutting down; connect again", "shutting_down", 503)
