"""Reading a connection with one copy and few wake-ups, where asyncio's streams make four copies."""

import asyncio
import contextlib
import os
import socket

import numpy as np

from omnipipe.protocol.units import MiB

_WAKE_BYTES = 8 * MiB
"""When more is to come, the kernel gathers this much before it wakes the loop.

It lets the socket's buffer grow to twice that, or to the limit in `net.ipv4.tcp_rmem`.
"""
_GATHER_SECONDS = 0.1
"""The longest that a whole message waits for those after it."""
_UNBROKEN_BYTES = 8 * MiB
"""Reading this much without a wait gives the loop a turn, or a quick sender would hold it up."""
_CALL_BYTES = MiB // 16
"""What even the shortest read counts for."""


class SocketReader:
    """Takes reading over from a transport, which goes on writing. `head` is what that has read."""

    def __init__(self, transport: asyncio.Transport, head: bytes) -> None:
        transport.pause_reading()
        # The loop watches no descriptor that a transport owns.
        self._socket = socket.socket(fileno=os.dup(transport.get_extra_info("socket").fileno()))
        self._socket.setblocking(False)
        self._head = memoryview(head)
        self._wake_bytes = 1
        self._unbroken = 0
        self._ended = False
        self.expected_bytes = 0
        """The peer is to send at least this much, so several messages may share a wake-up."""

    async def readexactly(self, count: int) -> memoryview:
        # Unlike a bytearray, this takes no memory until the bytes come.
        content = np.empty(count, np.uint8).data
        filled = min(count, len(self._head))
        content[:filled], self._head = self._head[:filled], self._head[filled:]
        self._unbroken += _CALL_BYTES + count - filled
        if self._unbroken > _UNBROKEN_BYTES:
            await asyncio.sleep(0)
            self._unbroken = 0
        while filled < count:
            try:
                received = self._socket.recv_into(content[filled:])
            except BlockingIOError:
                await self._gather(count - filled)
                continue
            if not received:
                self._ended = True
                raise asyncio.IncompleteReadError(b"", count)
            filled += received
            self.expected_bytes -= received
        return content

    async def discard(self) -> None:
        """All that comes until the peer hangs up."""
        with contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                await self.readexactly(MiB)

    def at_eof(self) -> bool:
        return self._ended

    def close(self) -> None:
        self._socket.close()

    async def _gather(self, needed: int) -> None:
        if self.expected_bytes <= needed:
            await self._readable(min(needed, _WAKE_BYTES))
            return
        try:
            async with asyncio.timeout(_GATHER_SECONDS):
                await self._readable(min(self.expected_bytes, _WAKE_BYTES))
        except TimeoutError:
            self.expected_bytes = 0

    async def _readable(self, count: int) -> None:
        if count != self._wake_bytes:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, count)
            self._wake_bytes = count
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._socket.fileno(), ready.set)
        try:
            await ready.wait()
            self._unbroken = 0
        finally:
            loop.remove_reader(self._socket.fileno())
