"""Having the kernel drop a peer that has vanished, or that has stopped reading."""

import socket


def drop_if_unread(channel: socket.socket, seconds: float) -> None:
    """The connection fails once the peer has taken none of what was sent for this long.

    Only the kernel can tell: a slow reader empties its megabytes of buffer so gradually that a
    write can wait for minutes.
    """
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))


def keep_alive(channel: socket.socket, idle_seconds: int) -> None:
    """The connection fails 15 s after the peer has been silent for `idle_seconds`."""
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_KEEPIDLE": idle_seconds, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}.items():
        if hasattr(socket, name):
            channel.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
