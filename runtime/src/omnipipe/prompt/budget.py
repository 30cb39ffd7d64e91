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

    def __init__(self, ladders: Sequence[Sequence[MediaSize]]) -> None:
        """Each ladder is one attachment's sizes, from the one that it starts with."""
        self.sizes = [ladder[0] for ladder in ladders]
        self.num_embeddings = sum(size.num_embeddings for size in self.sizes)
        self.fewest_embeddings = sum(
            min(size.num_embeddings for size in ladder) for ladder in ladders
        )
        self._smaller = [iter(ladder) for ladder in ladders]
        self._largest = sorted(
            (-size.num_embeddings, index) for index, size in enumerate(self.sizes)
        )

    def shrink_to(self, num_embeddings: int) -> bool:
        """Step the largest down until all fit in `num_embeddings` or none can. True if any changed."""
        before = self.num_embeddings
        while self.num_embeddings > num_embeddings and self._largest:
            _, index = heapq.heappop(self._largest)
            held = self.sizes[index].num_embeddings
            if size := next(
                (size for size in self._smaller[index] if size.num_embeddings < held), None
            ):
                self.sizes[index] = size
                self.num_embeddings -= held - size.num_embeddings
                heapq.heappush(self._largest, (-size.num_embeddings, index))
        return self.num_embeddings < before
