"""A worker process: it runs one call at a time for its parent.

Each message is a header (kind, length) and that many bytes. The parent sends a pickled call. The
answer is its pickled result; or, when the call yields arrays, their bytes and then None.
"""

import contextlib
import os
import pickle
import signal
import socket
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum

from omnipipe.pod import logs
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.wire import DATA_CHUNK_BYTES

HEADER = struct.Struct("!BI")
_NICENESS = 10
"""On a full core the parent goes first, so that decoding does not hold up streamed tokens."""


class MessageKind(IntEnum):
    CALL = 0
    CHUNK = 1
    RESULT = 2
    REFUSAL = 3
    FAULT = 4


def serve(parent: socket.socket) -> None:
    # A signal to the whole group is for the parent, which may want running decodes to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(_NICENESS)
    parent.setblocking(True)
    with contextlib.suppress(ConnectionError), parent.makefile("rb") as calls:
        while header := calls.read(HEADER.size):
            _, length = HEADER.unpack(header)
            _run(pickle.loads(calls.read(length)), parent)


def _run(call: Callable[[], object], parent: socket.socket) -> None:
    def send(kind: MessageKind, body: bytes | memoryview) -> None:
        parent.sendall(HEADER.pack(kind, len(body)))
        parent.sendall(body)

    try:
        result = call()
        if isinstance(result, Iterator):
            for array in result:
                content = memoryview(array).cast("B")
                for start in range(0, len(content), DATA_CHUNK_BYTES):
                    send(MessageKind.CHUNK, content[start : start + DATA_CHUNK_BYTES])
            result = None
        send(MessageKind.RESULT, pickle.dumps(result))
    except RequestError as refusal:
        send(MessageKind.REFUSAL, pickle.dumps(refusal))
    except Exception as fault:
        send(MessageKind.FAULT, logs.without_message(fault).encode())
