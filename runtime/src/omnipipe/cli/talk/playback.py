"""The answers that the speaker has yet to play, and how much of each was heard."""

import threading
from collections import Counter, deque

from omnipipe.cli.talk.call import BYTES_A_SECOND


class Playback:
    """The sound card's thread takes from it while the call adds to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._played: Counter[str] = Counter()
        self._stopped: set[str] = set()
        self._answering: str | None = None

    @property
    def is_playing(self) -> bool:
        return bool(self._waiting)

    def add(self, item_id: str, sound: bytes) -> None:
        with self._lock:
            if item_id not in self._stopped:
                self._answering = item_id
                self._waiting.append((item_id, sound))

    def end_answer(self) -> None:
        """No more sound will come for the newest item."""
        self._answering = None

    def take(self, size: int) -> bytes:
        """Exactly `size` bytes, ending in silence if no more is waiting."""
        taken = b""
        with self._lock:
            while self._waiting and (missing := size - len(taken)):
                item_id, sound = self._waiting.popleft()
                taken += sound[:missing]
                self._played[item_id] += len(sound[:missing])
                if rest := sound[missing:]:
                    self._waiting.appendleft((item_id, rest))
        return taken.ljust(size, b"\0")

    def stop(self) -> dict[str, int]:
        """Drops what is waiting. Gives the milliseconds heard of each item that is cut short."""
        with self._lock:
            cut = {item_id for item_id, _ in self._waiting}
            cut |= {self._answering} if self._answering else set()
            self._waiting.clear()
            self._stopped |= cut
            self._answering = None
            return {each: self._played[each] * 1000 // BYTES_A_SECOND for each in cut}
