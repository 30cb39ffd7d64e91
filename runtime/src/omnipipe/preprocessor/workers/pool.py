"""Runs calls in worker processes. One that dies, overruns or is cancelled takes only its own."""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import pickle
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.process import BaseProcess
from typing import TypeVar

from omnipipe.preprocessor.admission.fairness import RoundRobin, Waiter
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers import sending
from omnipipe.preprocessor.workers import worker as child
from omnipipe.preprocessor.workers.scheduler import Cost, PoolCapacity, load, startable
from omnipipe.preprocessor.workers.worker import HEADER, PROGRESS, MessageKind
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.exchange import Data
from omnipipe.protocol.units import MiB, format_bytes

log = logging.getLogger(__name__)

T = TypeVar("T")

# Workers fork from a server that has imported these, so replacing one takes milliseconds.
_PRELOADED = [
    "omnipipe.cli.main",  # multiprocessing runs the `omnipipe` script's imports in each worker
    "omnipipe.media.reading",
    "omnipipe.media.video.parts",
    "omnipipe.preprocessor.api.http.parse_cost",
    "omnipipe.preprocessor.api.routes",
    "omnipipe.preprocessor.output.strict_tools",
    child.__name__,
]


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    socket: socket.socket
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def ask(self, call: bytes, lent: Sequence[int]) -> None:
        """The transport cannot pass descriptors, so it gets only what the socket does not take."""
        header = HEADER.pack(MessageKind.CALL, len(call))
        with contextlib.suppress(ConnectionError):  # it has died, as its missing answer will show
            taken = socket.send_fds(self.socket, [header, call], lent) - len(header)
            self.writer.write(memoryview(call)[taken:])

    def kill(self) -> None:
        self.writer.transport.abort()
        _end(self.process)


def _end(process: BaseProcess) -> None:
    def reap() -> None:
        """Otherwise its pipes stay open until a garbage collection."""
        loop.remove_reader(process.sentinel)
        process.join()
        process.close()

    process.kill()
    loop = asyncio.get_running_loop()
    loop.add_reader(process.sentinel, reap)


@dataclass
class Clock:
    """What is left of the time for one job. The parts of a video share it."""

    seconds: float


class Reservation(Waiter):
    """The right to one worker process and to `cost.memory`, until it is released."""

    def __init__(self, cost: Cost, since: float, release: Callable[["Reservation"], None]) -> None:
        self.cost = Cost(cost.seconds, cost.memory)  # the scheduler tells jobs apart by identity
        super().__init__(since)
        self._release = release

    def release(self) -> None:
        """Calling it again does nothing."""
        self._release(self)


class Pool:
    def __init__(self, capacity: PoolCapacity, timeout: float, stats: Stats) -> None:
        self.capacity = capacity
        self._timeout = timeout
        self._stats = stats
        self._keys = RoundRobin()
        self._idle: list[_Worker] = []
        self._waiting: dict[Cost, Reservation] = {}
        self._running: dict[Cost, Reservation] = {}
        for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ[threads] = "1"
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)
        stats.workers.labels("busy").set_function(lambda: len(self._running))
        stats.workers.labels("idle").set_function(lambda: capacity.processes - len(self._running))

    async def start(self) -> None:
        self._idle = [await self._spawn() for _ in range(self.capacity.processes)]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    @property
    def idle_workers(self) -> int:
        """Those that nobody waits for, less the process that is kept for brief jobs."""
        return 0 if self._waiting else max(0, self.capacity.workers - len(self._running))

    def clock(self) -> Clock:
        return Clock(self._timeout)

    async def run(self, call: Callable[[], T], cost: Cost, clock: Clock | None = None) -> T:
        reservation = await self.reserve(cost, time.monotonic())
        try:
            return await self.call(call, reservation, clock or self.clock())
        finally:
            reservation.release()

    async def call(self, call: Callable[[], T], reservation: Reservation, clock: Clock) -> T:
        assert reservation.cost in self._running
        result: T = pickle.loads(await self._call(call, clock))
        return result

    async def stream(
        self,
        call: Callable[[], Iterator[Data]],
        reservation: Reservation,
        clock: Clock,
        outlet: sending.Outlet,
        count: Callable[[int], None],
    ) -> int:
        """The worker sends what `call` yields, as it comes. Returns how many bytes of media."""
        assert reservation.cost in self._running
        sent = 0

        def progress(size: int, seconds: float) -> None:
            nonlocal sent
            sent += size
            clock.seconds += seconds  # that time is the thinker's
            count(size)

        send = partial(sending.send, call, outlet.stall_seconds)
        last = pickle.loads(await self._call(send, clock, outlet, progress))
        if isinstance(last, OSError):
            raise last
        progress(*last)
        return sent

    def check_fits(self, cost: Cost) -> None:
        if cost.memory > self.capacity.memory:
            found = f"reading this would take {format_bytes(cost.memory)} of memory"
            raise over_limit(found, format_bytes(self.capacity.memory), "decode_memory", 413)

    async def reserve(self, cost: Cost, since: float) -> Reservation:
        """Wait for a worker, behind the same API key's jobs that have waited since earlier."""
        self.check_fits(cost)
        reservation = self._enqueue(cost, since)
        try:
            await reservation.granted.wait()
        except BaseException:
            reservation.release()
            raise
        return reservation

    def try_reserve(self, cost: Cost) -> Reservation | None:
        """A worker that is free now, and that no waiting job needs."""
        if cost.memory > self.capacity.memory:
            return None
        if (reservation := self._enqueue(cost, time.monotonic())).granted.is_set():
            return reservation
        reservation.release()
        return None

    async def _call(
        self,
        call: Callable[..., object],
        clock: Clock,
        outlet: sending.Outlet | None = None,
        progress: sending.Report | None = None,
    ) -> bytes:
        worker = await self._take()
        try:
            worker.ask(pickle.dumps(call), outlet.descriptors() if outlet else ())
            kind, body = await self._receive(worker, clock)
            while kind == MessageKind.PROGRESS and progress:
                progress(*PROGRESS.unpack(body))
                kind, body = await self._receive(worker, clock)
        except BaseException:
            worker.kill()
            raise
        self._idle.append(worker)
        if kind == MessageKind.REFUSAL:
            raise pickle.loads(body)
        if kind == MessageKind.FAULT:
            log.error("a worker raised %s", body.decode())
            raise RequestError("the server failed to read this", "internal_error", 500)
        return body

    async def _receive(self, worker: _Worker, clock: Clock) -> tuple[int, bytes]:
        began = time.monotonic()
        try:
            async with asyncio.timeout(clock.seconds):
                kind, length = HEADER.unpack(await worker.reader.readexactly(HEADER.size))
                return kind, await worker.reader.readexactly(length)
        except TimeoutError:
            failure = over_limit("decoding took too long", f"{self._timeout:g} s", "decode_timeout")
        except (asyncio.IncompleteReadError, ConnectionError):
            message = "the process that was decoding this crashed or was killed"
            failure = RequestError(message, "worker_died", 500)
        finally:
            clock.seconds -= time.monotonic() - began
        self._stats.worker_deaths.inc()
        log.warning("replacing worker %s: %s", worker.process.pid, failure)
        raise failure

    def _enqueue(self, cost: Cost, since: float) -> Reservation:
        reservation = Reservation(cost, since, self._release)
        self._waiting[reservation.cost] = reservation
        self._schedule()
        return reservation

    def _release(self, reservation: Reservation) -> None:
        if self._waiting.pop(reservation.cost, None) or self._running.pop(reservation.cost, None):
            self._schedule()

    def _schedule(self) -> None:
        waiting = [each.cost for each in self._keys.in_order(self._waiting.values())]
        for job in startable(waiting, list(self._running), self.capacity):
            self._running[job] = self._waiting.pop(job)
            self._keys.grant(self._running[job])
        self._stats.worker_load.set(load(list(self._waiting), list(self._running), self.capacity))

    async def _take(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if not worker.reader.at_eof() and not worker.writer.is_closing():
                return worker
            self._stats.worker_deaths.inc()
            worker.kill()
        return await self._spawn()

    async def _spawn(self) -> _Worker:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MiB)
        process = self._context.Process(target=child.serve, args=(theirs,))
        # Not in a thread: multiprocessing reaps children here, unsafely for two at once.
        with theirs:
            process.start()
        try:
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=MiB)
        except BaseException:
            _end(process)
            raise
        return _Worker(process, ours, reader, writer)
