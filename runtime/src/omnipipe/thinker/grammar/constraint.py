"""Which tokens one answer may go on with."""

from collections.abc import Collection

import msgspec
import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from omnipipe.checkpoint import Checkpoint
from omnipipe.prompt import sentencepiece
from omnipipe.prompt.tokenizer import PromptTokenizer, TokenizerReader
from omnipipe.thinker.grammar.trial import LIMITS, grammar_of

DEAD_END = "the answer cannot go on within the JSON schema"


class Constraint:
    def __init__(
        self, matcher: LLMatcher, stops: Collection[int], end: int, vocab_size: int
    ) -> None:
        self._end = end
        self._matcher = matcher
        self._stops = stops
        self._vocab_size = vocab_size
        self._fault = ""
        self.ended = False

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy(), self._stops, self._end, self._vocab_size)

    def allowed(self) -> NDArray[np.uint8]:
        """A bit for each token. At a dead end it allows any, and `accept` then raises."""
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        bits = np.unpackbits(mask, count=self._vocab_size, bitorder="little")
        bits[self._end :] = 0
        if self._matcher.is_accepting():
            bits[list(self._stops)] = 1
        if self._matcher.is_error() or not bits.any():
            self._fault = self._matcher.get_error() or "no token fits"
            bits[:] = 1
        return np.packbits(bits, bitorder="little")

    def accept(self, token: int) -> None:
        """Raises ValueError at a dead end, such as one of the library's limits on a step."""
        self.ended = token in self._stops
        if self._fault or not (self.ended or self._matcher.consume_token(token)):
            reason = (self._fault or self._matcher.get_error()).partition("\n")[0]
            raise ValueError(f"{DEAD_END}: {reason[:200]}")


class _Token(msgspec.Struct):
    id: int


class _Tokenizer(msgspec.Struct):
    added_tokens: list[_Token]


class Compiler:
    def __init__(self, tokenizer: str, vocab_size: int) -> None:
        """`tokenizer` is from `tokenizer_of`."""
        self._vocab_size = vocab_size
        added = msgspec.json.decode(tokenizer, type=_Tokenizer).added_tokens
        self._end = max(token.id for token in added)
        self._tokenizer = LLTokenizer(
            tokenizer, max(vocab_size, self._end + 1), self._end, LLTokenizer.json_slices()
        )

    def compile(self, schema: str, stops: Collection[int]) -> Constraint:
        """For a schema that has been vetted. It can take seconds, without the GIL."""
        matcher = LLMatcher(self._tokenizer, grammar_of(schema), log_level=0, limits=LIMITS)
        return Constraint(matcher, stops, self._end, self._vocab_size)


def tokenizer_of(checkpoint: Checkpoint, read: TokenizerReader) -> str:
    """Each request has its own stop tokens, so the library's is a last one that the model lacks."""
    tokenizer = PromptTokenizer(checkpoint, (), read=read).tokenizer
    if sentencepiece.are_marked(tokenizer):
        # The library tokenises the text that a schema forces, which no space may come before.
        sentencepiece.mark(tokenizer, "never")
    tokenizer.add_special_tokens(["<|end of grammar|>"])
    serialised: str = tokenizer.to_str()
    return serialised


def forbidden(allowed: torch.Tensor, vocab_size: int) -> torch.Tensor:
    """Masks from `Constraint.allowed`, of (…, bytes), as booleans of (…, vocabulary)."""
    shifts = torch.arange(8, dtype=torch.uint8, device=allowed.device)
    return ((allowed[..., None] >> shifts) & 1).flatten(-2)[..., :vocab_size] == 0
