"""A checkpoint's JSON files as typed values, read without transformers."""

from dataclasses import dataclass
from typing import TypeVar

import msgspec

from omnipipe.checkpoint import Checkpoint
from omnipipe.checkpoint.folder import convert
from omnipipe.protocol.errors import bad_settings

T = TypeVar("T")

Channels = tuple[float, float, float]


@dataclass(frozen=True)
class Dimensions:
    """What an engine must know of a language model before it is loaded."""

    context_length: int
    vocab_size: int
    hidden_size: int
    hidden_layer: int
    """Hidden states are the output of this many layers."""
    dtype: str
    """The name of the checkpoint's precision, such as `bfloat16`."""
    speaks: bool = False
    """Whether the checkpoint has a talker."""
    mrope: bool = False
    bidirectional: bool = False
    """Whether attention within an image goes both ways, so that a prefill may not split one."""
    window_pool: bool = False
    """Whether sliding-window layers have heads of another size, and so a KV pool of their own."""
    cross_attention: bool = False
    """Whether media's embeddings are cross-attention states, and not part of the text."""
    recurrent: bool = False
    """Whether some layers keep a state for each sequence, in the place of KV for each token."""
    fractional: bool = False
    """Whether positions can fall between whole numbers, which SGLang's own rotary cannot take."""

    def context(self, wanted: int | None) -> int:
        """The context length to serve, given the setting."""
        if wanted and wanted > self.context_length:
            raise bad_settings(
                f"--context-length is {wanted}, but the model has only "
                f"{self.context_length} positions"
            )
        return wanted or self.context_length


class Precision(msgspec.Struct, frozen=True, kw_only=True):
    """A config's precision, under its present name or its former one."""

    dtype: str | None = None
    torch_dtype: str | None = None

    @property
    def precision(self) -> str | None:
        return self.dtype or self.torch_dtype


class TextConfig(Precision, frozen=True, kw_only=True):
    max_position_embeddings: int
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int = 32  # Llama's default, which a saved config may leave out


def dimensions_of(text: TextConfig, whole: Precision, usual_dtype: str) -> Dimensions:
    """Those of a plain decoder. A family replaces what is particular to it."""
    return Dimensions(
        context_length=text.max_position_embeddings,
        vocab_size=text.vocab_size,
        hidden_size=text.hidden_size,
        hidden_layer=text.num_hidden_layers // 2,
        dtype=whole.precision or text.precision or usual_dtype,
    )


def read_processor(checkpoint: Checkpoint, section: str, schema: type[T]) -> T:
    """The settings of `image_processor` or `feature_extractor`.

    Published checkpoints keep them in preprocessor_config.json. One that transformers 5 has
    saved again, as any fine-tune is, has them as sections of processor_config.json.
    """
    resaved = _read_section(checkpoint, section, schema)
    return resaved or checkpoint.read("preprocessor_config.json", schema)


def read_video_processor(checkpoint: Checkpoint, schema: type[T]) -> T | None:
    """As `read_processor`, for a checkpoint that may have no settings of its own for video."""
    resaved = _read_section(checkpoint, "video_processor", schema)
    if resaved or not (checkpoint.folder / "video_preprocessor_config.json").exists():
        return resaved
    return checkpoint.read("video_preprocessor_config.json", schema)


def _read_section(checkpoint: Checkpoint, section: str, schema: type[T]) -> T | None:
    combined = checkpoint.folder / "processor_config.json"
    if combined.exists() and (settings := checkpoint.json(combined.name).get(section)):
        return convert(settings, schema, f"{section} in {combined}")
    return None
