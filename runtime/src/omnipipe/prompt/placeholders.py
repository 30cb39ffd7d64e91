"""Finding the media in a prompt that a client wrote out, with placeholders single or expanded."""

from collections import deque
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from omnipipe.prompt.assembly import Draft
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import EmbeddingRun, MediaSize
from omnipipe.prompt.tokenizer import PromptTokenizer, any_of
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind


class Sized(NamedTuple):
    attachment: Attachment
    sizes: Sequence[MediaSize]
    """The sizes that it may take, from the largest."""


class _Found(NamedTuple):
    sized: Sized
    length: int
    """How many of the prompt's tokens stand for it."""
    lead: int = 0
    """How many of those come before its first placeholder."""


Cut = tuple[Sequence[str | list[int]], list[Sized]]
"""What comes before, between and after the media; and the media, in prompt order."""

_Waiting = Mapping[Kind, deque[Sized]]


@dataclass(frozen=True)
class Placeholders:
    """Media take their kind's placeholders in order. Kinds may share one."""

    spellings: Mapping[Kind, str]
    tokenizer: PromptTokenizer

    def cut(self, prompt: str | list[int], media: Sequence[Sized]) -> Cut:
        by_spelling = {word: deque[Sized]() for word in self.spellings.values()}
        for sized in media:
            by_spelling[self.spellings[sized.attachment.kind]].append(sized)
        waiting = {kind: by_spelling[word] for kind, word in self.spellings.items()}
        fillers = self._embedding_tokens(waiting)
        if isinstance(prompt, list):
            return self._cut_ids(prompt, waiting, fillers)
        parts = any_of(by_spelling).split(prompt)
        single = all(parts[1::2].count(word) == len(queue) for word, queue in by_spelling.items())
        if single and not any(word in prompt for word in fillers.values()):
            # It stays text, since tokens can merge across the edge of what is put in.
            return parts[::2], [by_spelling[word].popleft() for word in parts[1::2]]
        return self._cut_ids(self.tokenizer.encode([prompt])[0], waiting, fillers)

    def _embedding_tokens(self, waiting: _Waiting) -> dict[Kind, str]:
        """The token that stands for each embedding, for kinds where it is not the placeholder."""
        firsts = {kind: queue[0].sizes[-1].write() for kind, queue in waiting.items() if queue}
        spelt = self.tokenizer.tokenizer.id_to_token
        words = {kind: spelt(first.inputs[0].token_id) for kind, first in firsts.items()}
        return {k: w for k, w in words.items() if w and w not in self.spellings.values()}

    def _cut_ids(self, ids: list[int], waiting: _Waiting, fillers: Mapping[Kind, str]) -> Cut:
        token_of = self.tokenizer.tokenizer.token_to_id
        words = {**self.spellings, **{k: w for k, w in fillers.items() if token_of(w) in ids}}
        kinds = {token_of(word): kind for kind, word in reversed(words.items())}
        around, media, done = [], [], 0
        for at in [at for at, token in enumerate(ids) if token in kinds]:
            if at < done:
                continue
            kind, run = kinds[ids[at]], _run(ids, at)
            spelt_out = (
                self._by_its_text(queue[0], ids, done, at) for queue in waiting.values() if queue
            )
            found = max(filter(None, spelt_out), key=lambda match: match.length, default=None)
            begins_run = not at or ids[at - 1] != ids[at]
            if not found and begins_run and at + 1 < len(ids) and ids[at + 1] in kinds:
                # Where video shares the image's token, one frame also reads as an image.
                matches = (self._expanded(queue[0], ids, at) for queue in waiting.values() if queue)
                found = max(filter(None, matches), key=lambda match: match.length, default=None)
            if not found and run > len(waiting[kind]):
                raise _mismatch(kind, f"{run} of {words[kind]} at token {at}", waiting)
            found = found or _Found(waiting[kind][0], 1)
            waiting[found.sized.attachment.kind].popleft()
            around.append(ids[done : at - found.lead])
            media.append(found.sized)
            done = at - found.lead + found.length
        for kind, queue in waiting.items():
            if queue:
                left = queue[0].attachment
                message = f"the prompt has no {words[kind]} left for this {left.kind}"
                raise RequestError(message, "invalid_prompt", param=left.place)
        return [*around, ids[done:]], media

    def _by_its_text(self, sized: Sized, ids: list[int], done: int, at: int) -> _Found | None:
        """Where one placeholder stands for many embeddings, the text around it tells the size."""
        for index, size in enumerate(sized.sizes):
            draft = Draft([[], []], [replacement := size.write()], self.tokenizer)
            if draft.length == len(own := draft.token_ids):
                break
            start = at - own.index(replacement.inputs[0].token_id)
            if start >= done and ids[start : start + len(own)] == own:
                # A lone placeholder says nothing of its size, which may then still shrink.
                sizes = sized.sizes[index:] if len(own) == 1 else [size]
                return _Found(Sized(sized.attachment, sizes), len(own), at - start)
        return None

    def _expanded(self, sized: Sized, ids: list[int], at: int) -> _Found | None:
        """The size whose tokens, from its first embedding to its last, stand at `at`."""
        for size in sized.sizes:
            if not 1 < size.num_embeddings <= len(ids) - at:
                continue
            replacement = size.write()
            runs = [n for n, part in enumerate(replacement.parts) if isinstance(part, EmbeddingRun)]
            core = replace(replacement, parts=replacement.parts[runs[0] : runs[-1] + 1])
            own = Draft([[], []], [core], self.tokenizer).token_ids
            end = at + len(own)
            if ids[at:end] == own and ids[end : end + 1] != own[-1:]:
                only = MediaSize(size.num_embeddings, partial(copy, core))
                return _Found(Sized(sized.attachment, [only]), len(own))
        return None


def _mismatch(kind: Kind, what: str, waiting: _Waiting) -> RequestError:
    found = f"the prompt has {what}"
    queue = waiting[kind] or max(waiting.values(), key=bool)
    if not queue:
        return RequestError(f"{found}, and no {kind} is left for them", "invalid_prompt")
    attachment, sizes = queue[0]
    return RequestError(
        f"{found}, which do not fit the {sizes[0].num_embeddings} tokens of this "
        f"{attachment.kind}. Give one placeholder, or the media options that the prompt was "
        "expanded with",
        "invalid_prompt",
        param=attachment.place,
    )


def _run(ids: list[int], start: int) -> int:
    return next((at for at in range(start, len(ids)) if ids[at] != ids[start]), len(ids)) - start
