"""Qwen's tokenizer, for checkpoints that have vocab.json and merges.txt but no tokenizer.json."""

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from omnipipe.checkpoint import Checkpoint
from omnipipe.prompt.tokenizer import TokenizerConfig, read_tokenizer_json

# How text is cut into words. Qwen's checkpoints leave this to transformers.
_WORDS = "|".join(
    (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
        r"[^\r\n\p{L}\p{N}]?\p{L}+",
        r"\p{N}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    )
)


def read_tokenizer(checkpoint: Checkpoint, config: TokenizerConfig) -> Tokenizer:
    folder = checkpoint.folder
    is_qwen = config.tokenizer_class.startswith("Qwen2Tokenizer")
    if not is_qwen or (folder / "tokenizer.json").exists():
        return read_tokenizer_json(checkpoint, config)
    tokenizer = Tokenizer(
        models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
    )
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
