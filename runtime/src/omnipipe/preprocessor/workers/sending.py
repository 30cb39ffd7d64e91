"""Workers write their arrays to a thinker's connection themselves, so no pixel passes their parent.

Those that share a connection pass a baton, which is one byte in a pipe. A worker that fails or dies
while it writes keeps the baton. It may have left half a message, which the next worker's bytes
would complete, and the thinker would cache those as another medium's pixels.
"""

import contextlib
import os
import select
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from omnipipe.protocol import wire
from omnipipe.protocol.exchange import Data, ToPreprocessor
from omnipipe.protocol.units import MiB

Decode = Callable[[], Iterator[NDArray[Any]]]
Report = Callable[[int, float], None]
"""Takes the bytes of media sent, and the seconds spent on sending, since the last report."""

_CHUNK_BYTES = 4 * MiB
"""A frame is then one message. Each costs the thinker more than copying a megabyte does."""
_REPORT_SECONDS = 0.5


class Descriptors(NamedTuple):
    connection: int
    take_baton: int
    pass_baton: int


class Outlet:
    """What the parent lends to workers. It writes nothing more to the connection itself."""

    def __init__(self, connection: wire.Connection[ToPreprocessor], stall_seconds: float) -> None:
        self.stall_seconds = stall_seconds
        self._connection = connection
        self._pipe: tuple[int, ...] = ()

    def descriptors(self) -> Descriptors:
        if not self._pipe:
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[0], False)
            os.write(self._pipe[1], b"\0")
        return Descriptors(self._connection.descriptor(), *self._pipe)

    def close(self) -> None:
        for end in self._pipe:
            os.close(end)


def in_order(decode: Decode, key: bytes, offset: int) -> Iterator[Data]:
    """The arrays lie one after another from `offset` on."""
    for array in decode():
        yield from _chunks(array, key, offset)
        offset += array.nbytes


def at_frames(decode: Decode, key: bytes, frames: Sequence[int]) -> Iterator[Data]:
    """The arrays are these frames of a video, or the first few of them."""
    for array, frame in zip(decode(), frames, strict=False):
        yield from _chunks(array, key, frame * array.nbytes)


def _chunks(array: NDArray[Any], key: bytes, offset: int) -> Iterator[Data]:
    content = array.data.cast("B")
    for start in range(0, len(content), _CHUNK_BYTES):
        yield Data(key, offset + start, content[start : start + _CHUNK_BYTES])


def send(
    messages: Callable[[], Iterator[Data]], stall_seconds: float, lent: Descriptors, report: Report
) -> tuple[int, float] | OSError:
    """Runs in a worker, and returns its last report.

    The connection's failure is returned rather than raised, to tell it from a decoder's.
    """
    writer = _Writer(lent, stall_seconds, report)
    for message in messages():
        try:
            writer.write(message)
        except OSError as error:
            return error
    return writer.unreported


class _Writer:
    def __init__(self, lent: Descriptors, stall_seconds: float, report: Report) -> None:
        self._lent = lent
        self._stall_seconds = stall_seconds
        self._report = report
        self._reported = self._counted = time.monotonic()
        self._bytes, self._seconds = 0, 0.0

    @property
    def unreported(self) -> tuple[int, float]:
        return self._bytes, self._seconds

    def write(self, message: Data) -> None:
        self._counted = time.monotonic()
        self._take_baton()
        self._write_all(wire.head_of(message), message.chunk)
        os.write(self._lent.pass_baton, b"\0")
        self._bytes += len(message.chunk)
        self._count()

    def _take_baton(self) -> None:
        while True:
            with contextlib.suppress(BlockingIOError):
                os.read(self._lent.take_baton, 1)
                return
            self._wait(self._lent.take_baton, select.POLLIN)

    def _write_all(self, head: bytes, chunk: memoryview) -> None:
        moved = time.monotonic()
        while chunk:
            try:
                count = os.writev(self._lent.connection, [head, chunk])
            except BlockingIOError:
                if time.monotonic() - moved > self._stall_seconds:
                    raise TimeoutError(f"it took no data for {self._stall_seconds:g} s") from None
                self._wait(self._lent.connection, select.POLLOUT)
            else:
                head, chunk = head[count:], chunk[max(count - len(head), 0) :]
                moved = time.monotonic()

    def _wait(self, descriptor: int, event: int) -> None:
        poll = select.poll()
        poll.register(descriptor, event)
        poll.poll(1000 * min(_REPORT_SECONDS, self._stall_seconds))
        self._count()

    def _count(self) -> None:
        now = time.monotonic()
        self._seconds += now - self._counted
        self._counted = now
        if now - self._reported >= _REPORT_SECONDS:
            self._report(*self.unreported)
            self._reported, self._bytes, self._seconds = now, 0, 0.0
