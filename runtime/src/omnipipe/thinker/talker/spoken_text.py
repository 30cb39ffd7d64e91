"""Which of an answer's tokens the talker gets: all but reasoning and tool calls."""

from collections.abc import Callable, Sequence

from omnipipe.protocol.prompt import Unspoken


class SpokenText:
    """Filters one answer. It looks at text, since a model may spell a mark in several tokens.

    A token that may begin a mark, or is a line break that may lead to one, waits for the next.
    """

    def __init__(self, unspoken: Sequence[Unspoken], text_of: Callable[[int], str]) -> None:
        self.done = False
        """Whether a part that ends the answer is complete."""
        self._unspoken = unspoken
        self._text_of = text_of
        self._inside: Unspoken | None = None
        self._after_part = False
        self._text = ""
        self._held: list[tuple[int, int]] = []
        """The tokens that wait, each with where it starts in `_text`."""

    def add(self, token: int) -> list[int]:
        """The tokens that can be spoken now."""
        if not self._unspoken:
            return [token]
        if self.done:
            return []
        self._held.append((token, len(self._text)))
        self._text += self._text_of(token)
        spoken = self._before_part()
        while self._inside and self._leave_part(self._inside):
            self._held = [(token, 0)]
            spoken += self._before_part()
        return spoken

    def flush(self) -> list[int]:
        """The tokens that still wait when the answer ends."""
        return self._take(len(self._text))

    def _before_part(self) -> list[int]:
        if self._inside:
            return []
        if self._after_part and not self._text.strip():
            self._text, self._held = "", []
            return []
        self._after_part, text = False, self._text
        if found := [part for part in self._unspoken if part.opening in text]:
            self._inside = min(found, key=lambda part: text.index(part.opening))
            text = text.partition(self._inside.opening)[0]
        else:
            text = text[: min(_partial_start(text, part.opening) for part in self._unspoken)]
        return self._take(len(text.rstrip("\n")))

    def _leave_part(self, part: Unspoken) -> bool:
        _, found, rest = self._text.partition(part.closing)
        self._held = []
        self.done = bool(found) and part.ends_answer
        if not found or self.done:
            self._text = self._text[-len(part.closing) :]
            return False
        self._inside, self._after_part, self._text = None, True, rest
        return True

    def _take(self, characters: int) -> list[int]:
        """The tokens that start in the first `characters` of the text."""
        self._text = self._text[characters:]
        count = sum(start < characters or not self._text for _, start in self._held)
        taken, held = self._held[:count], self._held[count:]
        self._held = [(token, start - characters) for token, start in held]
        return [token for token, _ in taken]


def _partial_start(text: str, mark: str) -> int:
    """Where the end of `text` that could grow into `mark` begins."""
    starts = range(max(len(text) - len(mark), 0), len(text) + 1)
    return next(at for at in starts if mark.startswith(text[at:]))
