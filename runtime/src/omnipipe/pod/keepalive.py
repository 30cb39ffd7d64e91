"""Noticing a peer whose node has vanished, which sends no reset."""

import socket


def keep_alive(channel: socket.socket, idle_seconds: int) -> None:
    """The connection fails 15 s after the peer has been silent for `idle_seconds`."""
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_KEEPIDLE": idle_seconds, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}.items():
        if hasattr(socket, name):
            channel.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
