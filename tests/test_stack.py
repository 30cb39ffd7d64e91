import socket

import pytest

from testbed.stack import free_port


def test_a_free_port_is_kept_for_the_server_that_names_it():
    address = ("127.0.0.1", free_port())
    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind(address)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    for _ in range(2):  # as when a tier is started again
        with socket.create_server(address), socket.create_connection(address) as client:
            assert client.getpeername() == address
