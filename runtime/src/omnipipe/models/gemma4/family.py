"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.gemma4 import config
from omnipipe.models.gemma4.footprint import footprint
from omnipipe.models.gemma4.processor import Gemma4Processor

_PARTS = (
    *("language_model", "vision_tower", "vision_embedder", "embed_vision"),
    *("audio_tower", "embed_audio"),
)


def _torch_parts() -> TorchParts:
    from omnipipe.models.gemma4 import encoders, language_model

    return TorchParts(encoders.encoders, language_model.shapes, language_model.language_model)


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.gemma4.sglang import Gemma4SGLangModel

    return Gemma4SGLangModel


FAMILY = Family(
    "gemma4",
    ("gemma4", "gemma4_unified"),
    config.dimensions,
    footprint,
    Gemma4Processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=("lm_head", *(f"model.{part}" for part in _PARTS)),
)
