"""Clients that never finish their headers, read slowly, or do not read at all."""

import asyncio
import contextlib
import socket
import sys

import httpx
import psutil
import pytest

from omnipipe.pod.listen import listen
from omnipipe.preprocessor.api.http import connection, sockets
from omnipipe.preprocessor.api.http.connection import ClientConnection, HungUp
from testbed.stack import MODULE
from tests.preprocessor.asking import answered, post

UNFINISHED = b"POST /v1/chat/completions HTTP/1.1\r\nHost: omni\r\n"
WHOLE = b"GET / HTTP/1.1\r\n\r\n"


@contextlib.asynccontextmanager
async def serving(reply):
    """Gives a way to connect to the real server, and a queue of how each reply ended."""
    endings = asyncio.Queue()

    async def app(scope, receive, send):
        client = ClientConnection(scope, receive, send, dict)
        try:
            async for _ in client.body(100):
                pass
            await reply(client)
            endings.put_nowait("sent")
        except HungUp:
            endings.put_nowait("dropped")

    server = sockets.HttpServer(app, listen("127.0.0.1", 0), sockets.IdleConnections())
    running = asyncio.create_task(server.serve([server.socket]))
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
        client.connect(server.socket.getsockname())
        client.setblocking(False)
        yield client, endings
    server.should_exit = True
    await running


async def read(client, count=65536):
    with contextlib.suppress(ConnectionResetError):
        return await asyncio.wait_for(asyncio.get_running_loop().sock_recv(client, count), 60)
    return b""


async def endless_stream(client):
    hanging_up = asyncio.create_task(client.hang_up())
    while not hanging_up.done():
        await client.send_event("a" * 65536)
        await asyncio.sleep(0)
    await hanging_up


@pytest.mark.parametrize("earlier", [b"", WHOLE], ids=["first request", "second request"])
@pytest.mark.parametrize("trickled", [False, True])
async def test_unfinished_headers_are_cut_off(monkeypatch, caplog, earlier, trickled):
    monkeypatch.setattr(sockets, "HEADERS_SECONDS", 0.3)
    async with serving(lambda client: client.send_json({})) as (client, _):
        client.sendall(earlier)
        while earlier and not (await read(client)).endswith(b"{}"):
            pass
        client.sendall(UNFINISHED)
        closed = asyncio.create_task(read(client))
        while trickled and not closed.done():
            with contextlib.suppress(ConnectionError):
                client.sendall(b"X-More: 1\r\n")
            await asyncio.sleep(0.05)
        assert await closed == b""
    assert "no whole headers" in caplog.text


async def test_a_reader_that_is_slow_but_steady_is_kept(monkeypatch):
    monkeypatch.setattr(sockets, "SILENCE_SECONDS", 1.5)
    async with serving(endless_stream) as (client, endings):
        client.sendall(WHOLE)
        for _ in range(80):  # so slowly that one write waits for the whole test
            assert await read(client, 4096)
            await asyncio.sleep(0.05)
        assert endings.empty()


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_client_that_reads_nothing_loses_its_socket(monkeypatch, caplog, streamed):
    monkeypatch.setattr(sockets if streamed else connection, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(connection, "REPLY_BYTES_A_SECOND", 10**10)
    reply = endless_stream if streamed else lambda client: client.send_json("a" * 2**25)
    async with serving(reply) as (client, endings):
        client.sendall(WHOLE)
        assert await asyncio.wait_for(endings.get(), 30) == "dropped"
        peers = [each.raddr for each in psutil.Process().net_connections()]
        assert client.getsockname() not in peers
    assert "ASGI" not in caplog.text


def limited(soft, hard):
    limit = f"resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))"
    run = "os.execv(sys.argv[1], sys.argv[1:])"
    return (sys.executable, "-c", f"import os, resource, sys; {limit}; {run}", *MODULE)


@pytest.mark.slow
def test_more_idle_connections_than_descriptors_break_neither_probes_nor_requests(start):
    with start(program=limited(128, 256)) as tier, contextlib.ExitStack() as idle:
        assert psutil.Process(tier.process.pid).rlimit(psutil.RLIMIT_NOFILE) == (256, 256)
        for _ in range(600):
            idle.enter_context(socket.create_connection((tier.host, tier.port))).sendall(UNFINISHED)
        assert httpx.get(f"{tier.url}/healthz", trust_env=False).status_code == 200
        tier.http = httpx.Client(base_url=tier.url, trust_env=False, timeout=300)
        answered(post(tier))
        assert tier.log().count("closing connections: more than 128") == 1
