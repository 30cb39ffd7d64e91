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
        tokenizer: PromptTokenizer,
    ) -> None:
        """`texts` come before, between and after `replacements`. Ids stay as they are."""
        self._replacements = replacements
        self._states = 0
        self._spans: list[list[list[Span]]] = [[[] for _ in each.inputs] for each in replacements]

        # Tokens can merge across a replacement's edge, so text is cut only at embeddings.
        parts: list[tuple[int, str | list[int] | EmbeddingRun]] = [(0, texts[0])]
        for index, replacement in enumerate(replacements):
            parts += ((index, part) for part in replacement.parts)
            parts.append((index, texts[index + 1]))
        stretches, cuts = [""], []
        for index, part in parts:
            if isinstance(part, str):
                stretches[-1] += part
            else:
                cuts.append((index, part))
                stretches.append("")
        self.token_ids, *encoded = tokenizer.encode(stretches, isinstance(texts[0], str))
        for (index, cut), ids in zip(cuts, encoded, strict=True):
            if isinstance(cut, EmbeddingRun):
                self._place(index, cut)
            else:
                self.token_ids += cut
            self.token_ids += ids

    @property
    def length(self) -> int:
        """What it takes of the context: its tokens and any cross-attention states."""
        return len(self.token_ids) + self._states

    def finish(
        self, attachments: Sequence[Attachment], fingerprint: str
    ) -> tuple[Prompt, tuple[Decoding, ...]]:
        decodings = tuple(
            _decoding(attachment, encoder_input, tuple(spans), fingerprint)
            for attachment, replacement, placed in zip(
                attachments, self._replacements, self._spans, strict=True
            )
            for encoder_input, spans in zip(replacement.inputs, placed, strict=True)
        )
        media = tuple(decoding.medium for decoding in decodings)
        return Prompt(self.token_ids, media, *self._positions()), decodings

    def _place(self, index: int, run: EmbeddingRun) -> None:
        spans = self._spans[index][run.input]
        offset = spans[-1].row + spans[-1].length if spans else 0
        spans.append(Span(len(self.token_ids), run.length, offset))
        replacement = self._replacements[index]
        placeholders = 1 if replacement.cross_attention else run.length
        self.token_ids += [replacement.inputs[run.input].token_id] * placeholders
        self._states += run.length if replacement.cross_attention else 0

    def _positions(self) -> tuple[bytes | None, bytes | None]:
        """The positions of the tokens, and those of any cross-attention states."""
        if not any(replacement.positions for replacement in self._replacements):
            return None, None
        states = []
        positions = np.empty((3, len(self.token_ids)), "<f4")
        done, position = 0, 0.0
        for replacement, placed in zip(self._replacements, self._spans, strict=True):
            starts = iter(sorted(span.start for spans in placed for span in spans))
            stretches = replacement.positions or ()
            for own in stretches if isinstance(stretches, tuple) else (stretches,):
                start = next(start for start in starts if start >= done)
                positions[:, done:start] = position + np.arange(start - done)
                position += start - done
                placed_at = position + own.offsets
                if replacement.cross_attention:
                    states.append(placed_at.astype("<f4"))
                    placed_at = placed_at[:, -1:]
                done = start + placed_at.shape[1]
                positions[:, start:done] = placed_at
                position += own.after
        positions[:, done:] = position + np.arange(len(self.token_ids) - done)
        return positions.tobytes(), np.hstack(states).tobytes() if states else None


def _decoding(
    attachment: Attachment, encoder_input: EncoderInput, spans: tuple[Span, ...], fingerprint: str
) -> Decoding:
    identity = msgspec.msgpack.encode((fingerprint, attachment.digest, encoder_input))
    key, target = blake3(identity).digest(), encoder_input.target
    medium = Medium(key, encoder_input.kind, target.shape, spans, encoder_input.arrangement)
    return Decoding(medium, attachment, target)
