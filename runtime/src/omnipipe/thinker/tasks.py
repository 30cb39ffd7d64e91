"""Racing coroutines."""

import asyncio
from collections.abc import Coroutine
from typing import TypeVar

T = TypeVar("T")


async def first_of(*coroutines: Coroutine[object, None, T]) -> T:
    """The outcome of whichever ends first, once the others have been cancelled and cleaned up."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return min(done, key=tasks.index).result()


async def both(one: Coroutine[object, None, T], other: Coroutine[object, None, None]) -> T:
    """The result of `one`, once both have ended. An error in either cancels the other."""
    first, second = asyncio.create_task(one), asyncio.create_task(other)
    try:
        return (await asyncio.gather(first, second))[0]
    finally:
        first.cancel()
        second.cancel()
        await asyncio.gather(first, second, return_exceptions=True)
