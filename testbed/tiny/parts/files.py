"""Configs, and two vocabularies that can spell any text: byte-level, and SentencePiece-style."""

import json

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

# Role words must be single tokens. The others put merges across the edges of a medium's text.
WORDS = (
    *("system", "user", "assistant", "System", "User", "Assistant"),
    *("ĊĊ", "ĊĊĊ", "ĠĠ", "ĠYou", "You", "Ġthe", "Ġis", "Ġthis", "What", "Ġframes", "Frame", ".Ċ"),
)
PIECES = (
    *("user", "model", "▁USER", "USER", "▁ASSISTANT", "▁[", "INST", "▁▁", "\n\n", "\n\n\n"),
    *("▁What", "What", "▁the", "▁is", "▁this", "▁and", '{"', '":', '▁"', "▁{"),
)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=2) + "\n")


def vocabulary():
    """The ids and merges of a BPE model in which each byte and each of WORDS is one token."""
    ids = {byte: index for index, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    return _merged(ids, WORDS)


def _merged(ids, words):
    merges = []
    for word in words:
        while len(tokens := models.BPE(ids, merges).tokenize(word)) > 1:
            left, right = tokens[0].value, tokens[1].value
            merges.append((left, right))
            ids.setdefault(left + right, len(ids))
    return ids, merges


def write_vocabulary(folder, ids, merges):
    write_json(folder / "vocab.json", ids)
    lines = ["#version: 0.2", *(" ".join(pair) for pair in merges)]
    (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_sentencepiece(folder, controls, prefix, plain=(), bos="<s>", eos="</s>", **config):
    """A tokenizer of under 512 tokens, with byte fallback, that puts `bos` before a text.

    `prefix` is where it adds a space: "never" as Gemma's, at the "first" word as newer files of
    Llama and Mistral, or "always", also after each control token, as their older ones. `plain`
    are added tokens that are not special, and `config` goes into tokenizer_config.json.
    Returns the ids of the control tokens: `<unk>`, `bos` and `eos` first, and `controls` last.
    """
    named = ("<unk>", bos, eos)
    letters = ("▁", "\n", "é", *map(chr, range(0x21, 0x7F)))
    tokens = (*named, *(f"<0x{byte:02X}>" for byte in range(256)), *letters)
    words, merges = _merged({token: index for index, token in enumerate(tokens)}, PIECES)
    model = models.BPE(words, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    marking = normalizers.Replace(" ", "▁")
    if prefix == "first":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace("▁", "first", split=False)
    elif prefix == "always":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), marking])
    else:
        tokenizer.normalizer = marking
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    strip = [] if prefix == "never" else [decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps + strip)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", pair=f"{bos} $A {bos}:1 $B:1", special_tokens=[(bos, words[bos])]
    )
    added = (*named, *plain, *controls)
    tokenizer.add_tokens([AddedToken(t, normalized=False, special=t not in plain) for t in added])
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = {token: tokenizer.token_to_id(token) for token in added}
    defaults = {
        "tokenizer_class": "GemmaTokenizer" if prefix == "never" else "LlamaTokenizer",
        "added_tokens_decoder": added_tokens(ids, plain),
        "add_bos_token": True,
        "legacy": prefix == "always",
        **dict(zip(("unk_token", "bos_token", "eos_token"), named, strict=True)),
    }
    write_json(folder / "tokenizer_config.json", defaults | config)
    return {token: index for token, index in ids.items() if token not in plain}


def added_tokens(ids, plain=()):
    """The `added_tokens_decoder` of a tokenizer_config.json. All but `plain` are control tokens."""
    flags = dict.fromkeys(("lstrip", "normalized", "rstrip", "single_word"), False)
    return {
        str(index): {"content": token, **flags, "special": token not in plain}
        for token, index in ids.items()
    }
