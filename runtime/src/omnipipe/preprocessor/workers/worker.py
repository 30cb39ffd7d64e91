"""A worker process: it runs one call at a time for its parent.

Each message is a header (kind, length) and that many bytes. The parent sends a pickled call. The
answer is its pickled result. A call that sends media comes with the descriptors of an outlet, and
reports its progress until it ends.
"""

import contextlib
import gc
import os
import pickle
import signal
import socket
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum

from omnipipe.pod import heap, logs
from omnipipe.preprocessor.workers.sending import Descriptors
from omnipipe.protocol.errors import RequestError

HEADER = struct.Struct("!BI")
PROGRESS = struct.Struct("!Qd")
_ONE_WRITE = 2**16
"""A message up to this size wakes the parent once. A longer one is not worth copying for that."""
_NICENESS = 10
"""On a full core the parent goes first, so that decoding does not hold up streamed tokens."""


class MessageKind(IntEnum):
    CALL = 0
    PROGRESS = 1
    RESULT = 2
    REFUSAL = 3
    FAULT = 4


def serve(parent: socket.socket) -> None:
    # A signal to the whole group is for the parent, which may want running decodes to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(_NICENESS)
    heap.reuse_freed_memory()
    gc.freeze()  # or collections would walk, and so copy, all that it shares with its fork server
    parent.setblocking(True)
    with contextlib.suppress(ConnectionError), parent.makefile("rb") as calls:
        while True:
            header, lent, _, _ = socket.recv_fds(parent, HEADER.size, len(Descriptors._fields))
            if not header:
                return
            _, length = HEADER.unpack(header)
            _run(pickle.loads(calls.read(length)), lent, parent)
            for descriptor in lent:
                os.close(descriptor)


def _run(call: Callable[..., object], lent: Sequence[int], parent: socket.socket) -> None:
    def send(kind: MessageKind, body: bytes) -> None:
        parent.sendall(HEADER.pack(kind, len(body)) + body[:_ONE_WRITE])
        if len(body) > _ONE_WRITE:
            parent.sendall(memoryview(body)[_ONE_WRITE:])

    def report(count: int, seconds: float) -> None:
        send(MessageKind.PROGRESS, PROGRESS.pack(count, seconds))

    try:
        result = call(Descriptors(*lent), report) if lent else call()
        send(MessageKind.RESULT, pickle.dumps(result))
    except RequestError as refusal:
        send(MessageKind.REFUSAL, pickle.dumps(refusal))
    except Exception as fault:
        send(MessageKind.FAULT, logs.without_message(fault).encode())
