"""Concurrency in which the first failure ends the rest and is raised as itself."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def each(work: Callable[[T], Awaitable[R]], items: Iterable[T], at_once: int) -> list[R]:
    """The results of `work` on every item, in order."""
    turns = asyncio.Semaphore(at_once)

    async def in_turn(item: T) -> R:
        async with turns:
            return await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(in_turn(item)) for item in items]
    except ExceptionGroup as failures:
        raise first_of(failures) from None
    return [task.result() for task in tasks]


async def first(*racers: Coroutine[Any, Any, T]) -> T:
    """The outcome of whichever ends first. The others are cancelled, and have ended by then."""
    tasks = [asyncio.create_task(racer) for racer in racers]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def both(one: Coroutine[object, None, T], other: Coroutine[object, None, None]) -> T:
    """The result of `one`, once both have ended. An error in either cancels the other."""
    tasks = asyncio.create_task(one), asyncio.create_task(other)
    try:
        return (await asyncio.gather(*tasks))[0]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def first_of(failures: ExceptionGroup[Exception]) -> Exception:
    failure = failures.exceptions[0]
    return first_of(failure) if isinstance(failure, ExceptionGroup) else failure
