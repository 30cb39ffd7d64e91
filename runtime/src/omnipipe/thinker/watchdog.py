"""Telling a part that hangs from one that is only busy: a busy part finishes steps."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_STEP_TOKENS = 4096
"""A step with more tokens than this gets proportionally more time before it counts as a stall."""


def stall_seconds(step_seconds: float, step_tokens: int) -> float:
    """How long a step has run, as it is compared with `--stall-timeout`."""
    return step_seconds / max(1, step_tokens / _STEP_TOKENS)


class StepThread:
    """One thread that runs a model's steps in turn, and knows how long the current one has run."""

    def __init__(self, name: str, initialise: Callable[[], object] | None = None) -> None:
        self._executor = ThreadPoolExecutor(1, name, initialise)
        self._current: tuple[float, int] | None = None

    @property
    def stalled_seconds(self) -> float:
        current = self._current
        return stall_seconds(time.monotonic() - current[0], current[1]) if current else 0.0

    async def run(self, step: Callable[[], T], tokens: int = 0) -> T:
        return await asyncio.wrap_future(self._executor.submit(self._timed, step, tokens))

    def submit(self, step: Callable[[], object]) -> None:
        """Run it after the steps that are waiting, without waiting for it."""
        self._executor.submit(self._timed, step, 0)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _timed(self, step: Callable[[], T], tokens: int) -> T:
        self._current = time.monotonic(), tokens
        try:
            return step()
        finally:
            self._current = None
