"""Configs, and a byte-level vocabulary that can spell any text."""

import json

from tokenizers import models, pre_tokenizers

# Role words must be single tokens. The others put merges across the edges of a medium's text.
WORDS = (
    *("system", "user", "assistant", "System", "User", "Assistant"),
    *("ĊĊ", "ĊĊĊ", "ĠĠ", "ĠYou", "You", "Ġthe", "Ġis", "Ġthis", "What", "Ġframes", "Frame", ".Ċ"),
)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=2) + "\n")


def vocabulary():
    """The ids and merges of a BPE model in which each byte and each of WORDS is one token."""
    ids = {byte: index for index, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    merges = []
    for word in WORDS:
        while len(tokens := models.BPE(ids, merges).tokenize(word)) > 1:
            left, right = tokens[0].value, tokens[1].value
            merges.append((left, right))
            ids.setdefault(left + right, len(ids))
    return ids, merges


def write_vocabulary(folder, ids, merges):
    write_json(folder / "vocab.json", ids)
    lines = ["#version: 0.2", *(" ".join(pair) for pair in merges)]
    (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def added_tokens(ids, plain=()):
    """The `added_tokens_decoder` of a tokenizer_config.json. All but `plain` are control tokens."""
    flags = dict.fromkeys(("lstrip", "normalized", "rstrip", "single_word"), False)
    return {
        str(index): {"content": token, **flags, "special": token not in plain}
        for token, index in ids.items()
    }
