"""Joining a prompt's text and its replacements into token ids, spans, positions and keys."""

from collections.abc import Sequence

import msgspec
import numpy as np
from blake3 import blake3

from omnipipe.prompt.conversation import Attachment, Decoding
from omnipipe.prompt.replacement import EmbeddingRun, EncoderInput, PromptReplacement
from omnipipe.prompt.tokenizer import PromptTokenizer
from omnipipe.protocol.prompt import Medium, Prompt, Span


class Draft:
    """A tokenised prompt, which may yet prove too long."""

    def __init__(
        self,
        texts: Sequence[str | list[int]],
        replacements: Sequence[PromptReplacement],
        vocabulary: PromptTokenizer,
    ) -> None:
        """`texts` come before, between and after `replacements`. Ids stay as they are."""
        self._replacements = replacements
        self._spans: list[list[list[Span]]] = [[[] for _ in each.inputs] for each in replacements]

        # Tokens can merge across the edge of a replacement, so text is cut only where embeddings stand.
        pieces: list[tuple[int, str | list[int] | EmbeddingRun]] = [(0, texts[0])]
        for index, replacement in enumerate(replacements):
            pieces += ((index, piece) for piece in replacement.pieces)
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
            if isinstance(cut, EmbeddingRun):
                self._place(index, cut)
            else:
                self.token_ids += cut
            self.token_ids += ids

    @property
    def length(self) -> int:
        """Its tokens, and the embeddings that stand beside them."""
        frames = (
            span
            for replacement, placed in zip(self._replacements, self._spans, strict=True)
            if replacement.cross_attention
            for spans in placed
            for span in spans
        )
        return len(self.token_ids) + sum(frame.length for frame in frames)

    def finish(
        self, attachments: Sequence[Attachment], fingerprint: str
    ) -> tuple[Prompt, tuple[Decoding, ...]]:
        decodings = tuple(
            _decoding(attachment, feed, tuple(spans), fingerprint)
            for attachment, replacement, placed in zip(
                attachments, self._replacements, self._spans, strict=True
            )
            for feed, spans in zip(replacement.inputs, placed, strict=True)
        )
        media = tuple(decoding.medium for decoding in decodings)
        return Prompt(self.token_ids, media, *self._positions()), decodings

    def _place(self, index: int, run: EmbeddingRun) -> None:
        spans = self._spans[index][run.feed]
        row = spans[-1].row + spans[-1].length if spans else 0
        spans.append(Span(len(self.token_ids), run.length, row))
        replacement = self._replacements[index]
        self.token_ids += [replacement.inputs[run.feed].token_id] * (
            1 if replacement.cross_attention else run.length
        )

    def _positions(self) -> tuple[bytes | None, bytes | None]:
        """Those of the tokens, and those of the embeddings beside them."""
        if not any(replacement.positions for replacement in self._replacements):
            return None, None
        beside = []
        positions = np.empty((3, len(self.token_ids)), "<f4")
        done, position = 0, 0.0
        for replacement, placed in zip(self._replacements, self._spans, strict=True):
            starts = iter(sorted(span.start for spans in placed for span in spans))
            stretches = replacement.positions or ()
            for own in stretches if isinstance(stretches, tuple) else (stretches,):
                start = next(start for start in starts if start >= done)
                positions[:, done:start] = position + np.arange(start - done)
                position += start - done
                num_embeddings = position + own.offsets
                if replacement.cross_attention:
                    beside.append(num_embeddings.astype("<f4"))
                    num_embeddings = num_embeddings[:, -1:]
                done = start + num_embeddings.shape[1]
                positions[:, start:done] = num_embeddings
                position += own.after
        positions[:, done:] = position + np.arange(len(self.token_ids) - done)
        return positions.tobytes(), np.hstack(beside).tobytes() if beside else None


def _decoding(
    attachment: Attachment, feed: EncoderInput, spans: tuple[Span, ...], fingerprint: str
) -> Decoding:
    identity = msgspec.msgpack.encode((fingerprint, attachment.digest, feed))
    medium = Medium(
        blake3(identity).digest(), feed.kind, feed.target.shape, spans, feed.arrangement
    )
    return Decoding(medium, attachment, feed.target)
