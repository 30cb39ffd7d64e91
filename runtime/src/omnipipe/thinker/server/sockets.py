"""The thinker's ports. The work port tells exchanges from HTTP probes by their first bytes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import cast

from aiohttp import web

from omnipipe.pod.keepalive import keep_alive
from omnipipe.pod.listen import BACKLOG, listen
from omnipipe.protocol import wire
from omnipipe.thinker.server import exchange, health
from omnipipe.thinker.server.socket_reader import SocketReader
from omnipipe.thinker.server.state import ThinkerState

Factory = Callable[[], asyncio.Protocol]


@contextlib.asynccontextmanager
async def listening(thinker: ThinkerState) -> AsyncIterator[int]:
    """Serve until the block ends. Gives the work port, which the system picks if it is set to 0."""
    settings = thinker.settings
    exchanges: set[asyncio.Task[None]] = set()
    runner = web.AppRunner(
        health.application(thinker),
        access_log=None,
        shutdown_timeout=1,
        keepalive_timeout=exchange.OFFER_SECONDS,
    )
    await runner.setup()
    http = cast(Factory, runner.server)

    def work(transport: asyncio.Transport, head: bytes) -> None:
        def begin(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            reader = SocketReader(transport, head)
            task = asyncio.create_task(exchange.Exchange(thinker, reader, writer).run())
            exchanges.add(task)
            task.add_done_callback(exchanges.discard)
            task.add_done_callback(lambda _: reader.close())

        _hand_over(transport, asyncio.StreamReaderProtocol(asyncio.StreamReader(), begin))

    with contextlib.ExitStack() as ports:
        try:
            shared = http if settings.metrics_port is None else None
            port = await _open(ports, lambda: _Sorter(work, shared), settings.host, settings.port)
            if settings.metrics_port is not None:
                await _open(ports, http, settings.host, settings.metrics_port)
            yield port
        finally:
            ports.close()
            for task in exchanges:
                task.cancel()
            await asyncio.gather(*exchanges, return_exceptions=True)
            await runner.cleanup()


async def _open(ports: contextlib.ExitStack, factory: Factory, host: str, port: int) -> int:
    listener = listen(host, port)
    keep_alive(listener, idle_seconds=15)  # connections inherit this
    loop = asyncio.get_running_loop()
    ports.callback((await loop.create_server(factory, sock=listener, backlog=BACKLOG)).close)
    return int(listener.getsockname()[1])


class _Sorter(asyncio.Protocol):
    """Holds a new connection until its first bytes show which protocol should have it."""

    def __init__(
        self, work: Callable[[asyncio.Transport, bytes], None], http: Factory | None
    ) -> None:
        self._work = work
        self._http = http
        self._head = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(exchange.OFFER_SECONDS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()

    def data_received(self, data: bytes) -> None:
        self._head += data
        if wire.MAGIC.startswith(self._head):
            return
        self._deadline.cancel()
        if self._head.startswith(wire.MAGIC):
            self._work(self._transport, self._head)
        elif self._http:
            _hand_over(self._transport, self._http()).data_received(self._head)
        else:
            self._transport.close()


def _hand_over(transport: asyncio.Transport, protocol: asyncio.Protocol) -> asyncio.Protocol:
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    return protocol
