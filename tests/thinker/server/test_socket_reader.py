import asyncio
import contextlib

import pytest

from omnipipe.thinker.server import socket_reader
from omnipipe.thinker.server.socket_reader import SocketReader


@contextlib.asynccontextmanager
async def connection():
    """A reader, and the writer of its peer."""
    readers = asyncio.Queue()

    def accept(_, writer):
        readers.put_nowait((SocketReader(writer.transport, b""), writer))

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        _, peer = await asyncio.open_connection(*server.sockets[0].getsockname())
        reader, own = await readers.get()
        with contextlib.closing(reader), contextlib.closing(own), contextlib.closing(peer):
            yield reader, peer


async def waiting_for(reader, count, expected):
    reader.expected_bytes = expected
    reading = asyncio.create_task(reader.readexactly(count))
    await asyncio.sleep(0.01)
    return reading


async def test_messages_that_are_expected_share_a_wake_up(monkeypatch):
    monkeypatch.setattr(socket_reader, "_GATHER_SECONDS", 3600)
    async with connection() as (reader, peer):
        reading = await waiting_for(reader, 5, expected=11)
        peer.write(b"first")
        await asyncio.sleep(0.05)
        assert not reading.done()
        peer.write(b"second")
        assert await reading == b"first"
        assert await reader.readexactly(6) == b"second"
        reading = await waiting_for(reader, 4, reader.expected_bytes)
        peer.write(b"last")
        assert await reading == b"last"


async def test_a_message_is_read_although_what_was_expected_after_it_never_comes():
    async with connection() as (reader, peer):
        reading = await waiting_for(reader, 5, expected=10**9)
        peer.write(b"first")
        assert await reading == b"first"
        assert reader.expected_bytes <= 0  # so a silent peer wakes nothing


async def test_a_hang_up_is_noticed_while_gathering(monkeypatch):
    monkeypatch.setattr(socket_reader, "_GATHER_SECONDS", 3600)
    async with connection() as (reader, peer):
        reading = await waiting_for(reader, 5, expected=10**9)
        peer.write(b"fir")
        peer.close()
        with pytest.raises(asyncio.IncompleteReadError):
            await reading
