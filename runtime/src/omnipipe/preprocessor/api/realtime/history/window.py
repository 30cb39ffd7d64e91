"""Which items leave a history that is full.

Dropping anything changes the prompt from there on, and the thinker must prefill all of that again.
So nothing goes until the history is full, and then a large part of it goes at once.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from omnipipe.preprocessor.api.realtime.history.items import Item, file_of

_FRAMES_SHARE = 0.25
"""Recent frames keep this much of what is retained, however many turns there are."""


class Size(NamedTuple):
    tokens: int
    media: int
    bytes: int

    @classmethod
    def of(cls, items: Iterable[Item]) -> "Size":
        tokens, sizes = 0, []
        for item in items:
            tokens += item.tokens
            sizes += [file_of(medium).size for medium in item.media]
        return cls(tokens, len(sizes), sum(sizes))

    def less(self, item: Item) -> "Size":
        return Size(*(held - gone for held, gone in zip(self, Size.of([item]), strict=True)))

    def fits(self, room: "Size", share: float = 1.0) -> bool:
        return all(held <= most * share for held, most in zip(self, room, strict=True))


def to_drop(items: Sequence[Item], room: Size, retained: float) -> set[Item]:
    """The items to drop so that the rest take at most the share `retained` of the room.

    1. Frames go, oldest first, down to their own share. The newest stays.
    2. Whole turns go, oldest first. System messages and the latest turn stay.
    3. If even that does not fit the whole room, anything but the last item goes, oldest first.
    """
    size, dropped = Size.of(items), set[Item]()
    if size.fits(room):
        return dropped

    def drop(item: Item) -> None:
        nonlocal size
        size = size.less(item)
        dropped.add(item)

    frames = [item for item in items if item.is_frame]
    of_frames = Size.of(frames)
    for frame in frames[:-1]:
        if size.fits(room, retained) or of_frames.fits(room, retained * _FRAMES_SHARE):
            break
        of_frames = of_frames.less(frame)
        drop(frame)
    for turn in _turns(items)[:-1]:
        if size.fits(room, retained):
            break
        for item in turn:
            drop(item)
    for item in items[:-1]:
        if item not in dropped and not size.fits(room):
            drop(item)
    return dropped


def _turns(items: Iterable[Item]) -> list[list[Item]]:
    """Each is what the user said, with the answers, calls and results that followed."""
    turns: list[list[Item]] = []
    for item in items:
        if not item.is_frame and item.role != "system":
            if item.role == "user" or not turns:
                turns.append([])
            turns[-1].append(item)
    return turns
