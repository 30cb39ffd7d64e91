"""Which tokens one answer may go on with."""

import json

import msgspec
import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from omnipipe.checkpoint import Checkpoint
from omnipipe.prompt import sentencepiece
from omnipipe.prompt.tokenizer import PromptTokenizer, TokenizerReader
from omnipipe.protocol.prompt import CallBody, CallsOrJson, Choice, Ebnf, Grammar, Regex, Sampling
from omnipipe.thinker.grammar.trial import LIMITS, translated

DEAD_END = "the answer cannot go on within the"

_NOUNS = {
    str: "JSON schema",
    Regex: "regex",
    Choice: "list of choices",
    Ebnf: "grammar",
    CallBody: "schema of a tool",
    CallsOrJson: "schema of the answer or of a tool",
}


class ConstraintSpec(msgspec.Struct, frozen=True):
    grammar: str | Grammar | None
    """A string is a JSON Schema."""
    stops: tuple[int, ...]
    min_tokens: int = 0

    @classmethod
    def of(cls, sampling: Sampling) -> "ConstraintSpec | None":
        """None if the answer may have any token at any step."""
        grammar = sampling.json_schema if sampling.grammar is None else sampling.grammar
        if grammar is None and not (sampling.min_tokens and sampling.stop_token_ids):
            return None
        return cls(grammar, sampling.stop_token_ids, sampling.min_tokens)

    @property
    def noun(self) -> str:
        return _NOUNS.get(type(self.grammar), "vocabulary")


class Constraint:
    def __init__(
        self, spec: ConstraintSpec, matcher: LLMatcher | None, end: int, vocab_size: int
    ) -> None:
        self._spec = spec
        self._matcher = matcher
        self._end = end
        self._vocab_size = vocab_size
        self._accepted = 0
        self._stuck = False
        self.ended = False

    def copy(self) -> "Constraint":
        """Of one that has accepted no token."""
        matcher = self._matcher and self._matcher.deep_copy()
        return Constraint(self._spec, matcher, self._end, self._vocab_size)

    def allowed(self) -> NDArray[np.uint8]:
        """A bit for each token. At a dead end it allows any, and `accept` then raises."""
        stops, matcher = list(self._spec.stops), self._matcher
        if matcher:
            mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
            bits = np.unpackbits(mask, count=self._vocab_size, bitorder="little")
            bits[self._end :] = 0
        else:
            bits = np.ones(self._vocab_size, np.uint8)
        bits[stops] = 0
        whole = not matcher or matcher.is_accepting()
        if whole and (self._accepted >= self._spec.min_tokens or not bits.any()):
            bits[stops] = 1
        if (matcher and matcher.is_error()) or not bits.any():
            self._stuck = True
            bits[:] = 1
        return np.packbits(bits, bitorder="little")

    def accept(self, token: int) -> None:
        """Raises ValueError at a dead end. SGLang logs that, so it quotes none of the grammar."""
        self._accepted += 1
        self.ended = token in self._spec.stops
        if self._stuck or not (
            self.ended or not self._matcher or self._matcher.consume_token(token)
        ):
            raise ValueError(
                f"{DEAD_END} {self._spec.noun}: no token fits it here, it names a token that the "
                "model lacks, or this step is too complex"
            )


class _Token(msgspec.Struct):
    id: int
    content: str


class _Tokenizer(msgspec.Struct):
    added_tokens: list[_Token]


class Compiler:
    def __init__(self, tokenizer: str, vocab_size: int) -> None:
        """`tokenizer` is from `tokenizer_of`."""
        self._vocab_size = vocab_size
        added = msgspec.json.decode(tokenizer, type=_Tokenizer).added_tokens
        self._added_tokens = {token.content: token.id for token in added}
        self._end = max(token.id for token in added)
        self._tokenizer = LLTokenizer(
            tokenizer, max(vocab_size, self._end + 1), self._end, LLTokenizer.json_slices()
        )
        self._marks = [each.content for each in added if self._tokenizer.is_special_token(each.id)]

    def compile(self, spec: ConstraintSpec) -> Constraint:
        """For a grammar that `GrammarChecker` has passed. It can take seconds."""
        matcher = None
        if spec.grammar is not None:
            grammar = translated(msgspec.json.encode(spec.grammar), self._added_tokens)
            if self._spells_a_mark(spec.grammar):
                grammar = _unforced(grammar)
            matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=LIMITS)
        return Constraint(spec, matcher, self._end, self._vocab_size)

    def _spells_a_mark(self, grammar: str | Grammar) -> bool:
        """Whether it holds, as text, something like `<think>` that is also an added token."""
        match grammar:
            case str(schema):
                # Written again, since some encoders of JSON escape < and >.
                text = json.dumps(json.loads(schema), ensure_ascii=False).replace("\\", "")
            case Choice(options):
                text = "\n".join(options)
            case Regex(text) | Ebnf(text):
                text = text.replace("\\", "")
            case CallBody(rules, schemas):
                # The rules quote their text as JSON does. Gemma's bare <|"|> means the token.
                quoted = (json.dumps(mark, ensure_ascii=False)[1:-1] for mark in self._marks)
                in_rules = any(mark in rules for mark in quoted)
                return in_rules or any(map(self._spells_a_mark, schemas))
            case CallsOrJson(schema, call):
                return self._spells_a_mark(schema) or self._spells_a_mark(call)
        return any(mark in text for mark in self._marks)


def _unforced(grammar: str) -> str:
    """The same grammar, with its fixed text open to any ordinary tokens that spell it.

    llguidance otherwise forces the tokenizer's own tokens for fixed text, and then refuses an added
    token among them, which it never takes for text.
    """
    is_lark = not grammar.startswith("{")
    inner, *others = [{"lark_grammar": grammar}] if is_lark else json.loads(grammar)["grammars"]
    outer = {"lark_grammar": '%llguidance {"no_forcing": true}\nstart: @inner'}
    return json.dumps({"grammars": [outer, inner | {"name": "inner"}, *others]})


def tokenizer_of(checkpoint: Checkpoint, read: TokenizerReader) -> str:
    """With one more token as llguidance's end, since each request has its own stop tokens."""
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
