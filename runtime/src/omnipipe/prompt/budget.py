"""Making a prompt's media fit, by halving their default budgets in steps."""

import heapq
from collections.abc import Iterator, Sequence

from omnipipe.prompt.replacement import MediaSize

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

    def __init__(self, choices: Sequence[Sequence[MediaSize]]) -> None:
        """`choices` has each attachment's sizes, from the one that it starts with."""
        self.sizes = [sizes[0] for sizes in choices]
        self.num_embeddings = sum(size.num_embeddings for size in self.sizes)
        self.fewest_embeddings = sum(min(s.num_embeddings for s in sizes) for sizes in choices)
        self._smaller = [iter(sizes) for sizes in choices]
        self._largest = sorted((-size.num_embeddings, at) for at, size in enumerate(self.sizes))

    def shrink_to(self, limit: int) -> bool:
        """Step the largest down until all fit in `limit` or none can. True if any changed."""
        before = self.num_embeddings
        while self.num_embeddings > limit and self._largest:
            _, index = heapq.heappop(self._largest)
            held = self.sizes[index].num_embeddings
            if size := next((s for s in self._smaller[index] if s.num_embeddings < held), None):
                self.sizes[index] = size
                self.num_embeddings -= held - size.num_embeddings
                heapq.heappush(self._largest, (-size.num_embeddings, index))
        return self.num_embeddings < before
