"""The families, and which one a checkpoint belongs to."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.configs import Dimensions
from omnipipe.protocol.errors import StartError, StartFailure

if TYPE_CHECKING:
    import torch

    from omnipipe.families.passage import Layout
    from omnipipe.families.weighted import LanguageModel, Talker, Towers


@dataclass(frozen=True)
class Family:
    """A folder of this package. Each of its modules is imported only by the tier that runs it."""

    name: str
    model_types: tuple[str, ...]
    """The values of `model_type` in its checkpoints' config.json."""
    embedded: bool = True
    """Whether transformers has the model, so that the embedded engine can run it."""
    architecture: str | None = None
    """SGLang's name for the model, where it does not take that from config.json."""

    def dimensions(self, checkpoint: Checkpoint) -> Dimensions:
        dimensions: Dimensions = self._module("config").dimensions(checkpoint)
        return dimensions

    def layout(self, checkpoint: Checkpoint, context_length: int) -> Layout:
        layout: Layout = self._module("layout").Layout(checkpoint, context_length)
        return layout

    def language_shapes(self, checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
        """The tensors that SGLang must find in the checkpoint."""
        shapes: dict[str, tuple[int, ...]] = self._module("language").shapes(checkpoint)
        return shapes

    def towers(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> Towers:
        towers: Towers = self._module("towers").Towers(checkpoint, device, dtype)
        return towers

    def language(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> LanguageModel:
        language: LanguageModel = self._module("language").Language(checkpoint, device, dtype)
        return language

    def talker(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> Talker[Any]:
        """Only for a checkpoint whose dimensions say that it speaks."""
        talker: Talker[Any] = self._module("speech").Talker(checkpoint, device, dtype)
        return talker

    def _module(self, part: str) -> ModuleType:
        return import_module(f"omnipipe.families.{self.name}.{part}")


FAMILIES = (
    Family("qwen3_omni", ("qwen3_omni_moe",)),
    Family("qwen3_vl", ("qwen3_vl", "qwen3_vl_moe")),
    Family("smolvlm", ("smolvlm", "idefics3")),
    Family("gemma3", ("gemma3",)),
    Family("llava", ("llava", "llava_next", "llava_onevision", "llava_next_video")),
    Family("janus", ("janus",)),
    Family(
        "deepseek_vl2", ("deepseek_vl_v2",), embedded=False, architecture="DeepseekVL2ForCausalLM"
    ),
    Family("moss_vl", ("moss_vl",), embedded=False),
)

_ADVICE = {
    "multi_modality": ". For Janus-Pro, use its conversion to transformers' layout, such as "
    "deepseek-community/Janus-Pro-1B or deepseek-community/Janus-Pro-7B",
    "gemma3_text": ". Of Gemma 3, only the sizes with a vision tower are served: 4B and larger",
}


def family_of(checkpoint: Checkpoint) -> Family:
    model_type = checkpoint.json("config.json").get("model_type")
    for family in FAMILIES:
        if model_type in family.model_types:
            return family
    supported = ", ".join(name for family in FAMILIES for name in family.model_types)
    raise StartError(
        StartFailure.UNSUPPORTED_ARCHITECTURE,
        f"{checkpoint.name} has the model_type {model_type!r}; those supported are {supported}"
        + _ADVICE.get(str(model_type), ""),
    )
