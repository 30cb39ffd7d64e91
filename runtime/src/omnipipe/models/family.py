"""What a model family gives the rest of omnipipe. Each family's `family.py` has one `Family`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.configs import Dimensions
from omnipipe.models.common.footprint import Footprint
from omnipipe.prompt.replacement import MediaProcessor
from omnipipe.prompt.tokenizer import TokenizerReader, read_tokenizer_json

if TYPE_CHECKING:
    from omnipipe.models.common.sglang_model import SGLangModel
    from omnipipe.models.common.weights.loading import ModuleLoader
    from omnipipe.models.interfaces import Encoders, LanguageModel, Talker

SGLangModelClass: TypeAlias = "type[SGLangModel]"


@dataclass(frozen=True)
class TorchParts:
    """The parts that a thinker loads."""

    encoders: Callable[[ModuleLoader], Encoders]
    language_shapes: Callable[[Checkpoint], dict[str, tuple[int, ...]]]
    """The tensors that SGLang must find in the checkpoint."""
    language_model: Callable[[ModuleLoader], LanguageModel] | None = None
    """For the `transformers` engine. None if transformers does not have the model."""
    talker: Callable[[ModuleLoader], Talker[Any]] | None = None
    register_config: Callable[[], None] | None = None
    """Teaches transformers to read a config.json that neither it nor SGLang knows."""


@dataclass(frozen=True)
class Family:
    """Two parts are behind functions, since importing them needs a thinker's libraries."""

    name: str
    model_types: tuple[str, ...]
    """The values of `model_type` in its checkpoints' config.json."""
    dimensions: Callable[[Checkpoint], Dimensions]
    footprint: Callable[[Checkpoint], Footprint]
    processor: Callable[[Checkpoint, int], MediaProcessor]
    """Takes a checkpoint and the context length."""
    torch_parts: Callable[[], TorchParts]
    sglang_model_class: Callable[[], SGLangModelClass]
    tensor_prefixes: tuple[str, ...]
    """Of every part that its checkpoints may have, loaded or not. Other tensors stop the start."""
    architecture: str | None = None
    """SGLang's name for the model, where it does not take that from config.json."""
    read_tokenizer: TokenizerReader = read_tokenizer_json
