"""A worker process: it runs one call at a time for its parent.

Each message is a header (kind, length) and that many bytes. The parent sends a pickled call. The
answer is its pickled result. A call that yields Data has the result None, and its messages go
straight to the thinker, in turns:

    worker                              parent
    READY(the number of bytes)   ──▶    waits until no other worker has the connection
                                 ◀──    one byte, which carries the connection's descriptor
    SENT(an error, or nothing)   ──▶
"""

import contextlib
import gc
import os
import pickle
import signal
import socket
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum

from omnipipe.pod import logs
from omnipipe.preprocessor.workers import sending
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Data

HEADER = struct.Struct("!BI")
_ONE_WRITE = 2**16
"""A message up to this size wakes the parent once. A longer one is not worth copying for that."""
_NICENESS = 10
"""On a full core the parent goes first, so that decoding does not hold up streamed tokens."""


class MessageKind(IntEnum):
    CALL = 0
    READY = 1
    RESULT = 2
    REFUSAL = 3
    FAULT = 4
    SENT = 5


def serve(parent: socket.socket) -> None:
    # A signal to the whole group is for the parent, which may want running decodes to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(_NICENESS)
    gc.freeze()  # or collections would walk, and so copy, all that it shares with its fork server
    parent.setblocking(True)
    with contextlib.suppress(ConnectionError), parent.makefile("rb") as calls:
        while header := calls.read(HEADER.size):
            _, length = HEADER.unpack(header)
            _run(pickle.loads(calls.read(length)), parent)


def _run(call: Callable[[], object], parent: socket.socket) -> None:
    def send(kind: MessageKind, body: bytes = b"") -> None:
        parent.sendall(HEADER.pack(kind, len(body)) + body[:_ONE_WRITE])
        if len(body) > _ONE_WRITE:
            parent.sendall(memoryview(body)[_ONE_WRITE:])

    def take_turn(messages: list[Data]) -> None:
        send(MessageKind.READY, sum(len(each.chunk) for each in messages).to_bytes(8))
        _, (descriptor,), _, _ = socket.recv_fds(parent, 1, 1)
        try:
            sending.write(descriptor, messages)
        except OSError as error:
            send(MessageKind.SENT, str(error).encode())
        else:
            send(MessageKind.SENT)

    try:
        result = call()
        if isinstance(result, Iterator):
            for messages in sending.turns(result):
                take_turn(messages)
            result = None
        send(MessageKind.RESULT, pickle.dumps(result))
    except RequestError as refusal:
        send(MessageKind.REFUSAL, pickle.dumps(refusal))
    except Exception as fault:
        send(MessageKind.FAULT, logs.without_message(fault).encode())
