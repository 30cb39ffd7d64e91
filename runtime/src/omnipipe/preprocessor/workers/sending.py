"""A worker's arrays as messages for a thinker, which the worker writes to the connection itself."""

import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from omnipipe.protocol import wire
from omnipipe.protocol.exchange import Data
from omnipipe.protocol.units import MiB

Decode = Callable[[], Iterator[NDArray[Any]]]

GATHERED_BYTES = 2 * MiB
"""A worker asks for the connection when it has this much, since each turn wakes its parent."""
_GATHERING_SECONDS = 0.05
"""Or when it has gathered for this long, so that the encoders keep up with a slow decode."""
_TURN_BYTES = 8 * MiB
_ORPHAN_SECONDS = 600
"""The parent ends a stalled turn much sooner. This is for a worker that has lost its parent."""


def in_order(decode: Decode, key: bytes, offset: int) -> Iterator[Data]:
    """The arrays lie one after another from `offset` on."""
    for array in decode():
        yield Data(key, offset, array.data.cast("B"))
        offset += array.nbytes


def at_frames(decode: Decode, key: bytes, frames: Sequence[int]) -> Iterator[Data]:
    """The arrays are these frames of a video, or the first few of them."""
    for array, frame in zip(decode(), frames, strict=False):
        yield Data(key, frame * array.nbytes, array.data.cast("B"))


def turns(arrays: Iterable[Data]) -> Iterator[list[Data]]:
    """The messages of each turn. The list is emptied afterwards, which frees their arrays."""
    messages: list[Data] = []
    size, began = 0, time.monotonic()
    for array in arrays:
        starts = range(0, len(array.chunk), wire.DATA_CHUNK_BYTES)
        for start in starts:
            chunk = array.chunk[start : start + wire.DATA_CHUNK_BYTES]
            messages.append(Data(array.key, array.offset + start, chunk))
            size += len(chunk)
            due = size >= GATHERED_BYTES or time.monotonic() - began > _GATHERING_SECONDS
            if size >= _TURN_BYTES or (due and start == starts[-1]):
                yield messages
                messages.clear()
                size, began = 0, time.monotonic()
    if messages:
        yield messages


def write(descriptor: int, messages: Iterable[Data]) -> None:
    """Closes the descriptor, so that a worker has the connection only during its turn."""
    with socket.socket(fileno=descriptor) as connection:
        connection.settimeout(_ORPHAN_SECONDS)  # it stays non-blocking, as the parent needs
        for message in messages:
            connection.sendall(wire.head_of(message))
            connection.sendall(message.chunk)
