"""uvicorn, with limits on the connections of clients that stall."""

import asyncio
import contextlib
import logging
import resource
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from omnipipe.pod.keepalive import drop_if_unread
from omnipipe.preprocessor.api.http.connection import ABORT, SILENCE_SECONDS

log = logging.getLogger(__name__)

HEADERS_SECONDS = 30.0
"""How long a client may take over a request's headers."""

_KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection
_WARNING_SECONDS = 60


class IdleConnections:
    """The connections that have no request under way, oldest first.

    They may take half of the process's file descriptors. Past that the oldest is closed, so that
    requests and probes can always connect.
    """

    def __init__(self) -> None:
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        self._transports: dict[asyncio.Transport, None] = {}
        self._warned: dict[str, float] = {}

    def add(self, transport: asyncio.Transport) -> None:
        self._transports[transport] = None
        if len(self._transports) > self._limit:
            oldest = next(iter(self._transports))
            self.close(oldest, f"more than {self._limit} connections have no request under way")

    def discard(self, transport: asyncio.Transport) -> None:
        self._transports.pop(transport, None)

    def close(self, transport: asyncio.Transport, why: str) -> None:
        self.discard(transport)
        transport.close()
        if why not in self._warned or time.monotonic() - self._warned[why] > _WARNING_SECONDS:
            self._warned[why] = time.monotonic()
            log.warning("closing connections: %s", why)


class _Protocol(HttpToolsProtocol):
    def __init__(self, idle: IdleConnections, **options: Any) -> None:
        super().__init__(**options)
        self._idle = idle
        self._headers_due: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = self.app_state | {ABORT: transport.abort}
        self._idle.add(transport)
        self._expect_headers()

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._expect_headers()
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._stop_expecting_headers()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._idle.add(self.transport)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting_headers()
        super().connection_lost(exc)

    def _expect_headers(self) -> None:
        if not self._headers_due:
            why = f"clients sent no whole headers in {HEADERS_SECONDS:g} s"
            close = partial(self._idle.close, self.transport, why)
            self._headers_due = self.loop.call_later(HEADERS_SECONDS, close)

    def _stop_expecting_headers(self) -> None:
        self._idle.discard(self.transport)
        if self._headers_due:
            self._headers_due.cancel()
            self._headers_due = None


class HttpServer(uvicorn.Server):
    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        idle: IdleConnections,
        websocket: Callable[..., asyncio.Protocol] | None = None,
    ) -> None:
        drop_if_unread(listener, SILENCE_SECONDS)  # connections inherit this
        config = uvicorn.Config(
            app,
            http=partial(_Protocol, idle),  # type: ignore[arg-type]
            ws=websocket or "none",  # type: ignore[arg-type]
            ws_per_message_deflate=False,  # it would cost more CPU than listening does
            ws_ping_timeout=None,  # pings keep proxies open; a pong may be behind much audio
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self.socket = listener

    def give_up(self) -> None:
        self.force_exit = True
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `Drain` handles them
