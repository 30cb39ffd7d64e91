"""A LLaVA checkpoint's tokenizer, as transformers builds it."""

from msgspec import Struct
from tokenizers import Tokenizer

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import qwen_tokenizer
from omnipipe.prompt import sentencepiece
from omnipipe.prompt.tokenizer import TokenizerConfig


class _Model(Struct, frozen=True):
    model_type: str = ""


def read_tokenizer(checkpoint: Checkpoint, config: TokenizerConfig) -> Tokenizer:
    tokenizer = qwen_tokenizer.read_tokenizer(checkpoint, config)
    # For this model, transformers takes the handling of spaces from tokenizer_config.json.
    model = checkpoint.read_optional("config.json", _Model).model_type
    if model == "llava_next_video" and config.tokenizer_class.startswith("LlamaTokenizer"):
        prefix = "always" if config.legacy else "first"
        sentencepiece.mark(tokenizer, "never" if config.add_prefix_space is False else prefix)
    return tokenizer
