"""Listening sockets, with an error that says which flag to change."""

import socket

from omnipipe.protocol.errors import StartError, StartFailure


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        message = f"cannot listen on {host} port {port}: {error.strerror}; see --host and --port"
        raise StartError(StartFailure.BAD_SETTINGS, message) from None
