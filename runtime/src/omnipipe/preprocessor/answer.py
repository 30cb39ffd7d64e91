"""From a thinker's tokens to the pieces of an answer: text, stop strings, log-probabilities."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct
from tokenizers import Tokenizer

from omnipipe.protocol.exchange import End, Tokens

FinishReason = Literal["stop", "length"]

_UNLIKELY = -9999.0
"""OpenAI's log-probability for a token that cannot come; JSON has no infinity."""

# Byte-level vocabularies spell printable bytes as themselves, and the rest as U+0100 onwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = sorted(set(range(256)) - set(_PRINTABLE))
_UNSPELL = {0x100 + index: byte for index, byte in enumerate(_OTHERS)}


class Logprob(Struct, omit_defaults=True):
    token: str
    logprob: float
    bytes: list[int]
    top_logprobs: list["Logprob"] | None = None


@dataclass
class Piece:
    """A stretch of an answer. A whole answer is the sum of its pieces."""

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: FinishReason | None = None

    @classmethod
    def join(cls, pieces: Sequence["Piece"]) -> "Piece":
        return cls(
            "".join(piece.text for piece in pieces),
            [token for piece in pieces for token in piece.token_ids],
            [logprob for piece in pieces for logprob in piece.logprobs],
            pieces[-1].finish_reason,
        )


class Vocabulary:
    """The bytes of each token of a byte-level tokenizer."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self.control = frozenset(index for index, token in added.items() if token.special)
        self._bytes: dict[int, bytes] = {i: token.content.encode() for i, token in added.items()}

    def bytes_of(self, token_id: int) -> bytes:
        if token_id not in self._bytes:
            # A model's vocabulary is often padded beyond its tokenizer's.
            spelling = self._tokenizer.id_to_token(token_id) or ""
            self._bytes[token_id] = spelling.translate(_UNSPELL).encode("latin-1")
        return self._bytes[token_id]

    def logprob(self, token_id: int, value: float, top: list[Logprob] | None = None) -> Logprob:
        content = self.bytes_of(token_id)
        return Logprob(content.decode(errors="replace"), max(value, _UNLIKELY), list(content), top)


class Writer:
    """Turns one answer's events into pieces. How tokens are batched makes no difference."""

    def __init__(
        self, vocabulary: Vocabulary, stop: Sequence[str], stop_token_ids: Sequence[int]
    ) -> None:
        self._vocabulary = vocabulary
        self._stop = stop
        self._stop_token_ids = stop_token_ids
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def write(self, event: Tokens | End) -> Piece:
        piece = Piece()
        if isinstance(event, End):
            self._add(piece, self._utf8.decode(b"", final=True))
            if not piece.finish_reason:
                piece.text += self._held
                piece.finish_reason = event.reason
            return piece
        for index, token in enumerate(event.ids):
            piece.token_ids.append(token)
            if event.logprobs:
                rivals = event.top[index] if event.top else []
                top = [self._vocabulary.logprob(*rival) for rival in rivals]
                piece.logprobs.append(self._vocabulary.logprob(token, event.logprobs[index], top))
            if token not in self._vocabulary.control and token not in self._stop_token_ids:
                self._add(piece, self._utf8.decode(self._vocabulary.bytes_of(token)))
            if piece.finish_reason:
                break
        return piece

    def _add(self, piece: Piece, text: str) -> None:
        """Pass text on, holding back an end that may turn out to begin a stop string."""
        text = self._held + text
        if stops := [at for stop in self._stop if (at := text.find(stop)) >= 0]:
            piece.text += text[: min(stops)]
            piece.finish_reason = "stop"
            return
        starts = (at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._stop))
        safe = next(starts, len(text)) if self._stop else len(text)
        piece.text += text[:safe]
        self._held = text[safe:]
