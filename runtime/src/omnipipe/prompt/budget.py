"""Making a prompt's media fit, so that a conversation's prefix changes rarely.

The sizes are a function of the request alone. They are found by replaying the conversation turn by
turn, so each request makes again the choices that the requests before it made:

1. While all fit, nothing shrinks.
2. A turn whose media do not fit shrinks them alone, and no further than needed, if that leaves them
   as large as the earlier media. The prefix then stays as it was.
3. Otherwise, or when later text fills the context, a *step* frees half of the media's room at once.
4. After the first step, a turn's media arrive with a small share of the context, so that many
   turns pass before the next step.

The largest medium always shrinks first, and the newest never to less than an earlier one keeps.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from omnipipe.prompt.replacement import MediaSize

VIDEO_SHARE = 4
"""By default a video's pictures get at most the context divided by this."""
_TURN_SHARE = 12
"""After a step, a turn's media get the context divided by this, or as much as earlier ones keep."""
_ANSWER_OPENING = 16
"""No template has more tokens than this between the end of a turn and the answer's first."""

Room = Callable[[int, int], int]
"""The embeddings that fit, given the tokens of text and the fewest that the media can shrink to."""


def halvings(budget: int, least: int) -> Iterator[int]:
    """`budget`, half of it, and so on down to `least`."""
    while budget > least:
        yield budget
        budget //= 2
    yield least


class MediaTurn(NamedTuple):
    """The media of one turn, and the tokens of text that the conversation had around then."""

    media: range
    text_before: int
    """Up to its last medium."""
    text_when_asked: int
    """In the request that this turn ended."""
    text_after: int
    """Up to the next turn's first medium, or in all."""


def media_turns(texts: Sequence[Sequence[int]], ends: Sequence[int]) -> Iterator[MediaTurn]:
    """`texts` are the ids before, between and after the media. Any of `ends` ends a turn."""
    opening = next((n for n, token in enumerate(reversed(texts[-1])) if token in ends), 0)
    first, before = 0, len(texts[0])
    for count, text in enumerate(texts[1:], 1):
        end = next((at + 1 for at, token in enumerate(text) if token in ends), None)
        if end or count == len(texts) - 1:
            asked = min(len(text), end + min(opening, _ANSWER_OPENING)) if end else len(text)
            yield MediaTurn(range(first, count), before, before + asked, before + len(text))
            first = count
        before += len(text)


class Budget:
    """The size that each medium of the turns so far has now."""

    def __init__(
        self,
        choices: Sequence[Sequence[MediaSize]],
        context_length: int,
        room: Room,
        text_of: Callable[[MediaSize], int],
    ) -> None:
        """`choices` has each medium's sizes, from the one that it starts with.

        `text_of` gives the tokens of text that a size brings with it, such as timestamps.
        """
        self._choices = [_descending(sizes) for sizes in choices]
        self._share = context_length // _TURN_SHARE
        self._room = room
        self._text_of = text_of
        self._chosen: list[int] = []
        self._texts: dict[tuple[int, int], int] = {}
        self._total = self._fewest = 0
        self._room_before = 0
        self._has_stepped = False

    @property
    def sizes(self) -> list[MediaSize]:
        return [self._choices[index][at] for index, at in enumerate(self._chosen)]

    def add(self, turn: MediaTurn) -> None:
        earlier, new, asked = range(turn.media.start), turn.media, turn.text_when_asked
        self._chosen += [0] * len(new)
        self._total += sum(map(self._held, new))
        self._fewest += sum(self._choices[index][-1].num_embeddings for index in new)
        self._room_before = self._room(turn.text_before, self._fewest)
        level = max((self._held(at) for at in earlier if self._smaller(at) is not None), default=0)
        least = self._share if level else 0
        for total in self._shrinking(new, level):
            if total <= least or (not self._has_stepped and self._fits(asked)):
                break
        while not self._fits(turn.text_after) and self.step():
            pass

    def step(self) -> bool:
        """Halve what the media take beyond their smallest sizes. False if none can shrink.

        How much text overflowed plays no part, so the next request makes the same step.
        """
        media, before = range(len(self._chosen)), self._total
        spare = max(0, min(before, self._room_before) - self._fewest) // 2
        for total in self._shrinking(media, 0, kept=min(self._share, spare // 4)):
            if total <= self._fewest + spare:
                break
        self._has_stepped |= self._total < before
        return self._total < before

    def _shrinking(self, media: range, level: int, kept: int = 0) -> Iterator[int]:
        """Yields the total of `media`, and shrinks the largest that is over `level`, in turn.

        The newest counts as the size that it would get, and keeps a size of up to `kept`.
        """
        newest, total = len(self._chosen) - 1, sum(map(self._held, media))
        largest: list[tuple[int, bool, int]] = []

        def enqueue(index: int) -> None:
            held, smaller = self._held(index), self._smaller(index)
            if smaller is None:
                return
            if index == newest and smaller >= level and held > kept:
                heapq.heappush(largest, (-smaller, False, index))
            elif index != newest and held > level:
                heapq.heappush(largest, (-held, True, index))

        for index in media:
            enqueue(index)
        yield total
        while largest:
            *_, index = heapq.heappop(largest)
            held = self._held(index)
            self._chosen[index] += 1
            freed = held - self._held(index)
            total, self._total = total - freed, self._total - freed
            enqueue(index)
            yield total

    def _fits(self, text: int) -> bool:
        # Sizes are written out only once the embeddings alone fit, which bounds that work.
        if self._total > self._room(text, self._fewest):
            return False
        for index, at in enumerate(self._chosen):
            if (index, at) not in self._texts:
                self._texts[index, at] = self._text_of(self._choices[index][at])
            text += self._texts[index, at]
        return self._total <= self._room(text, self._fewest)

    def _held(self, index: int) -> int:
        return self._choices[index][self._chosen[index]].num_embeddings

    def _smaller(self, index: int) -> int | None:
        sizes, at = self._choices[index], self._chosen[index] + 1
        return sizes[at].num_embeddings if at < len(sizes) else None


def _descending(sizes: Sequence[MediaSize]) -> list[MediaSize]:
    """Without those that are no smaller than one before."""
    kept = [sizes[0]]
    for size in sizes[1:]:
        if size.num_embeddings < kept[-1].num_embeddings:
            kept.append(size)
    return kept
