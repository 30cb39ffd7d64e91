"""From a thinker's events to an answer's deltas: text, log-probabilities and arrays."""

import codecs
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from tokenizers import Tokenizer

from omnipipe.preprocessor.output.accumulator import bad_output
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.prompt import sentencepiece
from omnipipe.prompt.syntax import Calls, OutputParser, PlainText
from omnipipe.prompt.tokenizer import bos_of
from omnipipe.protocol.exchange import Array, Arrays, End, PromptLogprobs, Tokens
from omnipipe.protocol.prompt import Outputs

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


@dataclass(frozen=True)
class DetokenizerOptions:
    """Which parts are parsed out of an answer's text, and which tokens the text shows."""

    reasoning: bool = False
    calls: Calls = "none"
    control_tokens: bool = False
    stop: bool = False
    """Whether the text includes the stop string or stop token."""


_PLAIN = DetokenizerOptions()


class TokenBytes:
    """The bytes of each token, of a byte-level tokenizer or a SentencePiece-style one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self.control = frozenset(index for index, token in added.items() if token.special)
        self.bos = bos_of(tokenizer)
        """The tokens that the tokenizer puts before a text."""
        self.drops_first_space = sentencepiece.first_is_dropped(tokenizer)
        self._marks_spaces = sentencepiece.are_marked(tokenizer)
        as_written = self.control if self._marks_spaces else added
        self._bytes: dict[int, bytes] = {i: added[i].content.encode() for i in as_written}

    def spelling_of(self, token_id: int) -> str:
        """Empty for the tokens that pad a model's vocabulary beyond its tokenizer's."""
        return self._tokenizer.id_to_token(token_id) or ""

    def id_of(self, spelling: str) -> int | None:
        token_id: int | None = self._tokenizer.token_to_id(spelling)
        return token_id

    def bytes_of(self, token_id: int) -> bytes:
        if token_id not in self._bytes:
            spelling = self.spelling_of(token_id)
            self._bytes[token_id] = (
                sentencepiece.bytes_of(spelling)
                if self._marks_spaces
                else spelling.translate(_UNSPELL).encode("latin-1")
            )
        return self._bytes[token_id]

    def text_of(self, token_ids: Sequence[int], control_tokens: bool = True) -> str:
        shown = (token for token in token_ids if control_tokens or token not in self.control)
        text = b"".join(map(self.bytes_of, shown)).decode(errors="replace")
        return text.removeprefix(" ") if self.drops_first_space else text

    def logprob(
        self, token_id: int, value: float, top_logprobs: Sequence[tuple[int, float]] | None = None
    ) -> Logprob:
        content = self.bytes_of(token_id)
        top = None if top_logprobs is None else [self.logprob(*other) for other in top_logprobs]
        return Logprob(content.decode(errors="replace"), value, list(content), top)


class Detokenizer:
    """Turns one answer's events into deltas. The text does not depend on how tokens are batched."""

    def __init__(
        self,
        vocabulary: TokenBytes,
        stop: Sequence[str],
        stop_token_ids: Sequence[int],
        options: DetokenizerOptions = _PLAIN,
        parser: OutputParser | None = None,
        continues: bool = False,
        min_tokens: int = 0,
        parsed_tokens: Sequence[str] = (),
    ) -> None:
        """An answer that `continues` its prompt's text keeps the space before its first word.

        Stop strings in its first `min_tokens` tokens do not end it. `parsed_tokens` are control
        tokens that the parser gets all the same, if it is to find reasoning or calls.
        """
        self._drops_space = vocabulary.drops_first_space and not continues
        self._vocabulary = vocabulary
        self._given_stop = stop
        self._stop = () if min_tokens else stop
        self._tokens_before_stop = min_tokens
        self._shows_stop = options.stop
        self._unseen_control = frozenset() if options.control_tokens else vocabulary.control
        if parsed_tokens and (options.reasoning or options.calls != "none"):
            self._unseen_control -= set(map(vocabulary.id_of, parsed_tokens))
        self._unseen_stops = () if options.stop else stop_token_ids
        self._parser = parser or PlainText()
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._stopped = False
        self._awaited: dict[str, int] = {}
        self._speaks = False

    def expect(self, outputs: Outputs, media_embeddings: int) -> None:
        """The answer is not finished until these have come, however early its text stops."""
        awaited = {
            "audio": (outputs.audio, 0),
            "sample_rate": (outputs.audio, 0),
            "codec_frames": (outputs.codec_frames, 0),
            "hidden_states": (outputs.hidden_states, media_embeddings),
        }
        self._awaited = {key: rows for key, (wanted, rows) in awaited.items() if wanted}
        self._speaks = outputs.audio or outputs.codec_frames

    def write(self, event: PromptLogprobs | Tokens | Arrays | End) -> Delta:
        if isinstance(event, PromptLogprobs):
            raise bad_output("prompt_logprobs", "they came out of turn")
        delta = Delta()
        if isinstance(event, Arrays):
            delta.outputs = {key: self._take(key, value) for key, value in event.values.items()}
        elif isinstance(event, End):
            self._end(delta, event)
        elif not self._stopped:
            self._tokens(delta, event)
        if self._stopped and self._speaks:  # only the thinker knows when speech has ended
            delta.finish_reason = event.reason if isinstance(event, End) else None
        elif self._stopped and not self._awaited:
            delta.finish_reason = "stop"
        if delta.finish_reason:
            delta.call_is_cut = self._parser.in_arguments
        return delta

    def _tokens(self, delta: Delta, event: Tokens) -> None:
        for index, token in enumerate(event.ids):
            delta.token_ids.append(token)
            if event.logprobs:
                top = event.top[index] if event.top else []
                delta.scores.append(token_logprob(token, event.logprobs[index], top))
            was_reasoning = self._parser.in_reasoning
            if token not in self._unseen_control and token not in self._unseen_stops:
                self._add(delta, self._utf8.decode(self._vocabulary.bytes_of(token)))
            delta.reasoning_tokens += was_reasoning or self._parser.in_reasoning
            self._tokens_before_stop -= 1
            if not self._tokens_before_stop:
                self._stop = self._given_stop
            if self._stopped:
                break

    def _end(self, delta: Delta, event: End) -> None:
        if self._awaited:
            raise bad_output(min(self._awaited), "the answer ended before all of it came")
        self._add(delta, self._utf8.decode(b"", final=True))
        if not self._stopped:
            self._parser.add(delta, self._held, last=True)
            delta.finish_reason = event.reason

    def _add(self, delta: Delta, text: str) -> None:
        """Pass text on, holding back an end that may turn out to begin a stop string."""
        if text and self._drops_space:
            text, self._drops_space = text.removeprefix(" "), False
        text = self._held + text
        if stops := [(at, stop) for stop in self._stop if (at := text.find(stop)) >= 0]:
            end, stop = min(stops)
            self._parser.add(delta, text[: end + len(stop) * self._shows_stop], last=True)
            delta.stopped_by, self._stopped = stop, True
            return
        starts = (at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._stop))
        safe = next(starts, len(text)) if self._stop else len(text)
        self._parser.add(delta, text[:safe])
        self._held, self._stopped = text[safe:], self._parser.done

    def _take(self, key: str, value: Array | int) -> object:
        rows = sum(value.shape[:1]) if isinstance(value, Array) else 0
        if (awaited := self._awaited.pop(key, 0) - rows) > 0:
            self._awaited[key] = awaited
        return array_of(key, value) if isinstance(value, Array) else value


def token_logprob(token: int, value: float, top: Sequence[tuple[int, float]]) -> TokenLogprob:
    return TokenLogprob(token, max(value, _UNLIKELY), [(t, max(v, _UNLIKELY)) for t, v in top])


def array_of(key: str, array: Array) -> NDArray[np.generic]:
    dtype = np.dtype(array.dtype).newbyteorder("<")
    if len(array.data) != math.prod(array.shape) * dtype.itemsize:
        raise bad_output(key, f"{len(array.data)} bytes are not {dtype} of shape {array.shape}")
    return np.ndarray(array.shape, dtype, array.data)
