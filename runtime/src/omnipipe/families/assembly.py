"""Joining a prompt's text and its passages into token ids, spans, positions and keys."""

from collections.abc import Sequence

import msgspec
import numpy as np
from blake3 import blake3

from omnipipe.families.conversation import Attachment, Decoding
from omnipipe.families.passage import Feed, Passage, Run
from omnipipe.families.text.vocabulary import Vocabulary
from omnipipe.protocol.prompt import Medium, Prompt, Span


class Draft:
    """A tokenised prompt, which may yet prove too long."""

    def __init__(
        self, texts: Sequence[str | list[int]], passages: Sequence[Passage], vocabulary: Vocabulary
    ) -> None:
        """`texts` come before, between and after `passages`. Ids stay as they are."""
        self._passages = passages
        self._spans: list[list[list[Span]]] = [[[] for _ in each.feeds] for each in passages]

        # Tokens can merge across the edge of a passage, so text is cut only where rows stand.
        pieces: list[tuple[int, str | list[int] | Run]] = [(0, texts[0])]
        for index, passage in enumerate(passages):
            pieces += ((index, piece) for piece in passage.pieces)
            pieces.append((index, texts[index + 1]))
        stretches, cuts = [""], []
        for index, piece in pieces:
            if isinstance(piece, str):
                stretches[-1] += piece
            else:
                cuts.append((index, piece))
                stretches.append("")
        self.token_ids, *encoded = vocabulary.encode(stretches, isinstance(texts[0], str))
        for (index, cut), ids in zip(cuts, encoded, strict=True):
            if isinstance(cut, Run):
                self._place(index, cut)
            else:
                self.token_ids += cut
            self.token_ids += ids

    @property
    def length(self) -> int:
        """Its tokens, and the rows that stand beside them."""
        frames = (
            span
            for passage, placed in zip(self._passages, self._spans, strict=True)
            if passage.beside
            for spans in placed
            for span in spans
        )
        return len(self.token_ids) + sum(frame.length for frame in frames)

    def finish(
        self, attachments: Sequence[Attachment], fingerprint: str
    ) -> tuple[Prompt, tuple[Decoding, ...]]:
        decodings = tuple(
            _decoding(attachment, feed, tuple(spans), fingerprint)
            for attachment, passage, placed in zip(
                attachments, self._passages, self._spans, strict=True
            )
            for feed, spans in zip(passage.feeds, placed, strict=True)
        )
        media = tuple(decoding.medium for decoding in decodings)
        return Prompt(self.token_ids, media, *self._positions()), decodings

    def _place(self, index: int, run: Run) -> None:
        spans = self._spans[index][run.feed]
        row = spans[-1].row + spans[-1].length if spans else 0
        spans.append(Span(len(self.token_ids), run.length, row))
        passage = self._passages[index]
        self.token_ids += [passage.feeds[run.feed].token_id] * (1 if passage.beside else run.length)

    def _positions(self) -> tuple[bytes | None, bytes | None]:
        """Those of the tokens, and those of the rows beside them."""
        if not any(passage.positions for passage in self._passages):
            return None, None
        beside = []
        positions = np.empty((3, len(self.token_ids)), "<f4")
        done, position = 0, 0.0
        for passage, placed in zip(self._passages, self._spans, strict=True):
            starts = iter(sorted(span.start for spans in placed for span in spans))
            stretches = passage.positions or ()
            for own in stretches if isinstance(stretches, tuple) else (stretches,):
                start = next(start for start in starts if start >= done)
                positions[:, done:start] = position + np.arange(start - done)
                position += start - done
                rows = position + own.offsets
                if passage.beside:
                    beside.append(rows.astype("<f4"))
                    rows = rows[:, -1:]
                done = start + rows.shape[1]
                positions[:, start:done] = rows
                position += own.after
        positions[:, done:] = position + np.arange(len(self.token_ids) - done)
        return positions.tobytes(), np.hstack(beside).tobytes() if beside else None


def _decoding(
    attachment: Attachment, feed: Feed, spans: tuple[Span, ...], fingerprint: str
) -> Decoding:
    identity = msgspec.msgpack.encode((fingerprint, attachment.digest, feed))
    medium = Medium(
        blake3(identity).digest(), feed.kind, feed.target.shape, spans, feed.arrangement
    )
    return Decoding(medium, attachment, feed.target)
