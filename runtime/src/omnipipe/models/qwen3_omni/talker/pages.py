"""Who has which page of the talker's KV cache, and the prefix cache in the pages that are free.

A free page keeps its KV until it is needed for something else. An utterance whose prompt begins
with the same inputs, as a call's next turn does, takes the page over and need not compute it.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from omnipipe.models.qwen3_omni.talker.memory import PAGE_TOKENS


@dataclass(eq=False)
class PageList:
    """One utterance's pages, and the number of tokens that they hold so far."""

    pages: list[int]
    tokens: int = 0
    keys: Sequence[bytes] = ()
    """One for each of its first pages, which covers all that the page's KV depends on."""
    verified: int = 0
    """The tokens whose KV has led to a finite frame. Only these are cached, since a prefill step
    may fail, and a NaN in it spoils its earlier tokens too."""

    @property
    def used(self) -> list[int]:
        return self.pages[: -(-self.tokens // PAGE_TOKENS)]

    def append(self, count: int) -> list[int]:
        """The cache addresses of the next tokens."""
        self.tokens += count
        places = (divmod(at, PAGE_TOKENS) for at in range(self.tokens - count, self.tokens))
        return [self.pages[page] * PAGE_TOKENS + offset for page, offset in places]


class PagePool:
    """Evicts what was freed longest ago, and of one utterance's pages the last first."""

    def __init__(self, pages: Sequence[int]) -> None:
        self._blank = list(reversed(pages))
        self._cached: OrderedDict[bytes, int] = OrderedDict()

    def allocate(self, tokens: int, keys: Sequence[bytes] = ()) -> PageList:
        """Room for `tokens`. It starts with the cached pages before the first key that misses."""
        if (count := -(-tokens // PAGE_TOKENS)) > len(self._blank) + len(self._cached):
            raise MemoryError(f"the talker's KV cache has no room for {tokens} more tokens")
        pages = []
        for key in keys:
            if key not in self._cached:
                break
            pages.append(self._cached.pop(key))
        reused = len(pages) * PAGE_TOKENS
        while len(pages) < count:
            pages.append(self._blank.pop() if self._blank else self._cached.popitem(last=False)[1])
        return PageList(pages, reused, keys, reused)

    def free(self, owned: PageList) -> None:
        keys = owned.keys[: owned.verified // PAGE_TOKENS]
        for index, page in reversed(list(enumerate(owned.pages))):
            if index < len(keys) and keys[index] not in self._cached:
                self._cached[keys[index]] = page
            else:
                self._blank.append(page)
