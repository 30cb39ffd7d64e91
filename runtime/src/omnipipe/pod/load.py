"""The average of a level over the last few seconds, so that short requests count too."""

import time
from collections import deque
from collections.abc import Callable

WINDOW_SECONDS = 10.0
_MARK_SECONDS = 0.1


class LoadMeter:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._level = 0.0
        self._area = 0.0
        self._now = clock()
        # (time, area so far); the first is the latest that lies at or before the window's start.
        self._marks = deque([(self._now - WINDOW_SECONDS, 0.0), (self._now, 0.0)])

    def set(self, level: float) -> None:
        self._advance()
        self._level = level

    def average(self) -> float:
        self._advance()
        start = self._now - WINDOW_SECONDS
        (t0, area0), (t1, area1) = self._marks[0], self._marks[1]
        area_at_start = area0 + (area1 - area0) * (start - t0) / (t1 - t0)
        return max(0.0, self._area - area_at_start) / WINDOW_SECONDS

    def _advance(self) -> None:
        now = self._clock()
        if now - self._now >= _MARK_SECONDS and self._now > self._marks[-1][0]:
            self._marks.append((self._now, self._area))  # where a long steady stretch began
        self._area += self._level * (now - self._now)
        self._now = now
        if now - self._marks[-1][0] >= _MARK_SECONDS:
            self._marks.append((now, self._area))
        while self._marks[1][0] <= now - WINDOW_SECONDS:
            self._marks.popleft()
