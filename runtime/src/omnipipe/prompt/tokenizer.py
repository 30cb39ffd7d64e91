"""Text to token ids, such that only the template and the processor can write a control token."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from msgspec import Struct, structs
from tokenizers import AddedToken, Tokenizer

from omnipipe.checkpoint import Checkpoint
from omnipipe.prompt import sentencepiece
from omnipipe.protocol.errors import broken_model

# A lone surrogate is in no valid text, so it can break up a typed control token unmistakably.
_GUARD = "\ud800"
_SURROGATES = re.compile("[\ud800-\udfff]")


class Token(Struct, frozen=True):
    content: str
    special: bool = False
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


class TokenizerConfig(Struct, frozen=True):
    tokenizer_class: str = ""
    added_tokens_decoder: dict[str, Token] = {}
    bos_token: str | Token | None = None
    eos_token: str | Token | None = None
    pad_token: str | Token | None = None
    add_prefix_space: bool | None = None
    legacy: bool | None = False


TokenizerReader = Callable[[Checkpoint, TokenizerConfig], Tokenizer]
"""Reads a checkpoint's tokenizer, less the added tokens. A family may have its own."""


def read_tokenizer_json(checkpoint: Checkpoint, config: TokenizerConfig) -> Tokenizer:
    if not (file := checkpoint.folder / "tokenizer.json").exists():
        raise FileNotFoundError("there is no tokenizer.json")
    return Tokenizer.from_file(str(file))


class PromptTokenizer:
    """`placeholders` are guarded like control tokens, even those that are not tokens at all."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        placeholders: Iterable[str],
        markup: Sequence[str] = (),
        read: TokenizerReader | None = None,
    ) -> None:
        # A batch is one request's text, and a thread pool would be sized by the host's cores.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        config = checkpoint.read_optional("tokenizer_config.json", TokenizerConfig)
        self.tokenizer = _load(checkpoint, config, read or read_tokenizer_json)
        if markup:
            self.tokenizer = _with_markup(self.tokenizer, markup)
        self.named = {
            name: token if isinstance(token, str) else token.content
            for name in ("bos_token", "eos_token", "pad_token")
            if (token := getattr(config, name))
        }
        self.longest_token: int = max(map(len, self.tokenizer.get_vocab()))
        self._later = sentencepiece.past_the_start(self.tokenizer)
        self._bos = bos_of(self.tokenizer)

        added = self.tokenizer.get_added_tokens_decoder()
        self._strips_before = {t.content for t in added.values() if t.lstrip}
        self._strips_after = {t.content for t in added.values() if t.rstrip}
        self._control_ids = {t.content: index for index, t in added.items() if t.special}
        self._controls = any_of(self._control_ids)
        marks = {*self._control_ids, *placeholders}
        self._marks = any_of(marks)
        self._openings = {mark[:end] for mark in marks for end in range(1, len(mark))}
        self._longest_mark = max(map(len, marks))

    def guard(self, text: str) -> str:
        """A client's text, in a form that `encode` never reads as a control token."""
        if not text.isascii():
            text = _SURROGATES.sub("\ufffd", text)
        text = self._marks.sub(lambda mark: mark[0][0] + _GUARD + mark[0][1:], text)
        # The next part of the turn could finish a control token that this one begins.
        end = len(text.rstrip())
        for start in reversed(range(max(0, end - self._longest_mark), end)):
            if text[start:end] in self._openings:
                return text[: start + 1] + _GUARD + text[start + 1 :]
        return text

    def encode(self, texts: Sequence[str], begins: bool = True) -> list[list[int]]:
        """Each text's ids. Control tokens are read as such, but for those that were guarded.

        Each text follows a control token, but for the first if it `begins` a prompt. That one
        gets what the tokenizer puts before a prompt: a space, and BOS unless it has its own.
        """
        cuts = [self._cut(text) for text in texts]
        start: list[int] = []
        if begins and cuts:
            start, cuts[0][0] = _ids(self.tokenizer, cuts[0][:1])[0], ""
        words = list(dict.fromkeys(plain for cut in cuts for plain in cut[::2]))
        known = dict(zip(words, _ids(self._later, words), strict=True))
        encoded = []
        for cut in cuts:
            ids = list(known[cut[0]])
            for control, plain in zip(cut[1::2], cut[2::2], strict=True):
                ids.append(self._control_ids[control])
                ids += known[plain]
            encoded.append(ids)
        if begins and encoded:
            encoded[0][:0] = start
            if encoded[0][: len(self._bos)] != self._bos:
                encoded[0][:0] = self._bos
        return encoded

    def _cut(self, text: str) -> list[str]:
        """Control tokens at the odd indices, and between them the text that they leave."""
        cut = self._controls.split(text)
        for at in range(1, len(cut), 2):
            if cut[at] in self._strips_before:
                cut[at - 1] = cut[at - 1].rstrip()
            if cut[at] in self._strips_after:
                cut[at + 1] = cut[at + 1].lstrip()
        return cut


def any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of `words`, which `split` keeps at its odd indices."""
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


def _ids(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    plain = [text.replace(_GUARD, "") for text in texts]
    # Unlike `encode`, this releases the GIL and works out no offsets.
    return [each.ids for each in tokenizer.encode_batch_fast(plain, add_special_tokens=False)]


def bos_of(tokenizer: Tokenizer) -> list[int]:
    """The tokens that it puts before a text. As in transformers, `add_bos_token` has no say."""
    sample = tokenizer.encode("a")
    ids: list[int] = sample.ids
    return ids[: sum(takewhile(bool, sample.special_tokens_mask))]


def _load(checkpoint: Checkpoint, config: TokenizerConfig, read: TokenizerReader) -> Tokenizer:
    try:
        tokenizer = read(checkpoint, config)
    except Exception as error:  # tokenizers raises nothing narrower.
        raise broken_model(f"cannot read the tokenizer in {checkpoint.folder}: {error}") from None
    listed = sorted((int(index), token) for index, token in config.added_tokens_decoder.items())
    tokenizer.add_tokens([AddedToken(**structs.asdict(token)) for _, token in listed])
    for index, token in listed:
        if tokenizer.token_to_id(token.content) != index:
            raise broken_model(
                f"tokenizer_config.json in {checkpoint.folder} gives {token.content} the id "
                f"{index}, which does not fit the vocabulary",
            )
    # Training leaves these in a fine-tune's tokenizer.json.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def _with_markup(tokenizer: Tokenizer, markup: Sequence[str]) -> Tokenizer:
    """A copy, since a tokenizer never forgets that a token was special."""
    content = json.loads(tokenizer.to_str())
    for token in content["added_tokens"]:
        token["special"] &= token["content"] not in markup
    copy = Tokenizer.from_str(json.dumps(content))
    copy.encode_special_tokens = True
    return copy
