"""Sharing one request's decoding with workers that nobody waits for."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from math import prod
from typing import TypeVar

from omnipipe.media.video.parts import Division
from omnipipe.pod import tasks
from omnipipe.preprocessor.workers import sending
from omnipipe.preprocessor.workers.media_reader import DecodeJob
from omnipipe.preprocessor.workers.pool import Clock, Pool, Reservation
from omnipipe.protocol.exchange import MOST_GAPS

T = TypeVar("T")


async def share(
    pending: deque[T],
    work: Callable[[T, Reservation], Awaitable[None]],
    reserved: Reservation,
    find_spare: Callable[[T], Reservation | None],
    keep: bool = False,
) -> None:
    """The reserved worker takes the items in turn, and is then released unless it is to be kept.

    A spare worker is given back after each item, so a request that has come meanwhile goes first.
    """

    def find_help() -> None:
        while pending and (spare := find_spare(pending[0])):
            releasing(group.create_task(help_with(pending.popleft(), spare)), spare)

    async def help_with(item: T, spare: Reservation) -> None:
        await work(item, spare)
        spare.release()
        find_help()

    try:
        async with asyncio.TaskGroup() as group:
            while pending:
                item = pending.popleft()
                find_help()
                await work(item, reserved)
            if not keep:
                reserved.release()
    except ExceptionGroup as failures:
        raise tasks.first_of(failures) from None


def releasing(task: "asyncio.Task[None]", reservation: Reservation) -> "asyncio.Task[None]":
    """A task that is cancelled before it starts would run no `finally` of its own."""
    task.add_done_callback(lambda _: reservation.release())
    return task


async def send_in_parts(
    pool: Pool,
    job: DecodeJob,
    key: bytes,
    reserved: Reservation,
    outlet: sending.Outlet,
    count: Callable[[int], None],
    clock: Clock | None = None,
) -> bool:
    """Decode and send a video with the help of idle workers. False if it is to be decoded whole.

    A part stops at a frame that it cannot find from a keyframe. No further part then starts, and
    the reserved worker decodes all that is left in one pass, as it may have to play the whole file.
    """
    if not job.divide or not pool.idle_workers:
        return False
    source, clock = await job.file.source(), clock or pool.clock()
    workers = min(1 + pool.idle_workers, MOST_GAPS - 1)
    division: Division | None = await pool.call(
        partial(job.divide, source, workers=workers), reserved, clock
    )
    if division is None:
        return False
    pending, left, spares = deque(division.parts), list[int](), list[Reservation]()

    async def send(decode: sending.Decode, frames: Sequence[int], worker: Reservation) -> int:
        call = partial(sending.at_frames, decode, key, frames)
        sent = await pool.stream(call, worker, clock, outlet, count)
        return sent // prod(division.target.shape[1:])

    async def send_part(part: range, worker: Reservation) -> None:
        if (sent := await send(partial(division.skim, source, part), part, worker)) < len(part):
            left.extend(frame for unsent in (part[sent:], *pending) for frame in unsent)
            pending.clear()
        if worker is not reserved:
            spares.remove(worker)

    def find_spare(_: range) -> Reservation | None:
        has_room = pool.idle_workers and len(spares) + 2 < MOST_GAPS
        if spare := pool.try_reserve(job.cost) if has_room else None:
            spares.append(spare)
        return spare

    await share(pending, send_part, reserved, find_spare, keep=True)
    if left := sorted(left):
        await send(partial(division.decode, source, left), left, reserved)
    return True
