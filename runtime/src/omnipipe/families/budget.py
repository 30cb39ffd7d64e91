"""Making a prompt's media fit, by halving their default budgets in steps."""

import heapq
from collections.abc import Iterator, Sequence

from omnipipe.families.passage import Size

VIDEO_SHARE = 4
"""By default a video's pictures get at most the context divided by this."""


def halvings(budget: int, least: int) -> Iterator[int]:
    """`budget`, half of it, and so on down to `least`."""
    while budget > least:
        yield budget
        budget //= 2
    yield least


class Budget:
    """The size that each attachment has now, and the smaller ones left to it."""

    def __init__(self, ladders: Sequence[Sequence[Size]]) -> None:
        """Each ladder is one attachment's sizes, from the one that it starts with."""
        self.sizes = [ladder[0] for ladder in ladders]
        self.rows = sum(size.rows for size in self.sizes)
        self.fewest_rows = sum(min(size.rows for size in ladder) for ladder in ladders)
        self._smaller = [iter(ladder) for ladder in ladders]
        self._largest = sorted((-size.rows, index) for index, size in enumerate(self.sizes))

    def shrink_to(self, rows: int) -> bool:
        """Step the largest down until all fit in `rows` or none can. True if any changed."""
        before = self.rows
        while self.rows > rows and self._largest:
            _, index = heapq.heappop(self._largest)
            held = self.sizes[index].rows
            if size := next((size for size in self._smaller[index] if size.rows < held), None):
                self.sizes[index] = size
                self.rows -= held - size.rows
                heapq.heappush(self._largest, (-size.rows, index))
        return self.rows < before
