"""Finding the media in a prompt that a client wrote out, with placeholders single or expanded."""

from collections import deque
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from omnipipe.families.assembly import Draft
from omnipipe.families.conversation import Attachment
from omnipipe.families.passage import Run, Size
from omnipipe.families.vocabulary import Vocabulary, any_of
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind


class Sized(NamedTuple):
    attachment: Attachment
    ladder: Sequence[Size]
    """The sizes that it may take, from the largest."""


class _Found(NamedTuple):
    sized: Sized
    length: int
    """How many of the prompt's tokens stand for it."""


Cut = tuple[Sequence[str | list[int]], list[Sized]]
"""What comes before, between and after the media; and the media, in prompt order."""

_Waiting = Mapping[Kind, deque[Sized]]


@dataclass(frozen=True)
class Placeholders:
    """The media of each kind take that kind's placeholders in order."""

    spellings: Mapping[Kind, str]
    vocabulary: Vocabulary

    def cut(self, prompt: str | list[int], media: Sequence[Sized]) -> Cut:
        waiting = {k: deque(m for m in media if m.attachment.kind == k) for k in self.spellings}
        if isinstance(prompt, list):
            return self._cut_ids(prompt, waiting)
        pieces = any_of(self.spellings.values()).split(prompt)
        by_spelling = {self.spellings[kind]: queue for kind, queue in waiting.items()}
        if all(pieces[1::2].count(word) == len(queue) for word, queue in by_spelling.items()):
            # It stays text, since tokens can merge across the edge of what is put in.
            return pieces[::2], [by_spelling[word].popleft() for word in pieces[1::2]]
        return self._cut_ids(self.vocabulary.encode([prompt])[0], waiting)

    def _cut_ids(self, ids: list[int], waiting: _Waiting) -> Cut:
        token_of = self.vocabulary.tokenizer.token_to_id
        kinds = {token_of(word): kind for kind, word in self.spellings.items()}
        around, media, done = [], [], 0
        for at in [at for at, token in enumerate(ids) if token in kinds]:
            if at < done:
                continue
            kind, run = kinds[ids[at]], _run(ids, at)
            found = None
            if at + 1 < len(ids) and ids[at + 1] in kinds and (not at or ids[at - 1] != ids[at]):
                # Where video shares the image's token, one frame also reads as an image.
                matches = (self._expanded(queue[0], ids, at) for queue in waiting.values() if queue)
                found = max(filter(None, matches), key=lambda match: match.length, default=None)
            if not found and run > len(waiting[kind]):
                raise self._mismatch(kind, at, run, waiting)
            found = found or _Found(waiting[kind][0], 1)
            waiting[found.sized.attachment.kind].popleft()
            around.append(ids[done:at])
            media.append(found.sized)
            done = at + found.length
        for kind, queue in waiting.items():
            if queue:
                message = f"the prompt has no {self.spellings[kind]} left for this {kind}"
                raise RequestError(message, "invalid_prompt", param=queue[0].attachment.place)
        return [*around, ids[done:]], media

    def _expanded(self, sized: Sized, ids: list[int], at: int) -> _Found | None:
        """The size whose tokens, from its first row to its last, stand at `at`."""
        for size in sized.ladder:
            if not 1 < size.rows <= len(ids) - at:
                continue
            passage = size.write()
            runs = [index for index, piece in enumerate(passage.pieces) if isinstance(piece, Run)]
            core = replace(passage, pieces=passage.pieces[runs[0] : runs[-1] + 1])
            own = Draft([[], []], [core], self.vocabulary).token_ids
            end = at + len(own)
            if ids[at:end] == own and ids[end : end + 1] != own[-1:]:
                only = Size(size.rows, partial(copy, core))
                return _Found(Sized(sized.attachment, [only]), len(own))
        return None

    def _mismatch(self, kind: Kind, at: int, run: int, waiting: _Waiting) -> RequestError:
        found = f"the prompt has {run} of {self.spellings[kind]} at token {at}"
        queue = waiting[kind] or max(waiting.values(), key=bool)
        if not queue:
            return RequestError(f"{found}, and no {kind} is left for them", "invalid_prompt")
        attachment, ladder = queue[0]
        return RequestError(
            f"{found}, which do not fit the {ladder[0].rows} rows of this {attachment.kind}. Give "
            "one placeholder, or the media options that the prompt was expanded with",
            "invalid_prompt",
            param=attachment.place,
        )


def _run(ids: list[int], start: int) -> int:
    return next((at for at in range(start, len(ids)) if ids[at] != ids[start]), len(ids)) - start
