"""Listening sockets, with an error that says which flag to change."""

import contextlib
import resource
import socket

from omnipipe.protocol.errors import bad_settings

BACKLOG = 2048


def allow_many_connections() -> None:
    """Raise the soft limit on file descriptors, often 1,024, to the hard limit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # some systems refuse their own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    dual = host == "::" and socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=dual
        )
    except OSError as error:
        message = f"cannot listen on {host} port {port}: {error.strerror}; see --host and --port"
        raise bad_settings(message) from None
