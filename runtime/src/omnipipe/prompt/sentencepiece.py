"""SentencePiece-style tokenizers write a space as a mark, and may put one before a text."""

import re

from tokenizers import Tokenizer, decoders, pre_tokenizers

MARK = "\u2581"

_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
_FIRST, _NEVER = '"prepend_scheme":"first"', '"prepend_scheme":"never"'


def are_marked(tokenizer: Tokenizer) -> bool:
    """False for a byte-level tokenizer."""
    return MARK in _settings(tokenizer.decoder)


def bytes_of(spelling: str) -> bytes:
    """What a token of a tokenizer that marks spaces stands for."""
    if byte := _BYTE.fullmatch(spelling):
        return bytes.fromhex(byte[1])
    return spelling.replace(MARK, " ").encode()


def first_is_dropped(tokenizer: Tokenizer) -> bool:
    """Whether decoding takes the space that a text begins with for one that encoding added."""
    return are_marked(tokenizer) and tokenizer.decoder.decode([MARK + "a"]) == "a"


def past_the_start(tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer as it treats the text that follows a control token."""
    if _FIRST not in _settings(tokenizer.pre_tokenizer):
        return tokenizer
    later = Tokenizer.from_str(tokenizer.to_str().replace(_FIRST, _NEVER))
    later.encode_special_tokens = tokenizer.encode_special_tokens
    return later


def mark(tokenizer: Tokenizer, prefix: str) -> None:
    """Replace its handling of spaces by Llama's. `prefix` is `always`, `first` or `never`."""
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(MARK, prefix, split=False)
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(prefix != "never"))])


def _settings(step: decoders.Decoder | pre_tokenizers.PreTokenizer | None) -> str:
    """As JSON, which is the only view into a sequence of steps."""
    state = step.__getstate__() if step is not None else None
    return state.decode() if isinstance(state, bytes) else ""
