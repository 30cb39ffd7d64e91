"""The family's parts. Each tier imports only those that it runs."""

from omnipipe.models.family import Family, ProcessorClass, SGLangModelClass, TorchParts
from omnipipe.models.gemma4 import config
from omnipipe.models.gemma4.footprint import footprint

_PARTS = (
    *("language_model", "vision_tower", "vision_embedder", "embed_vision"),
    *("audio_tower", "embed_audio"),
)


def _processor() -> ProcessorClass:
    from omnipipe.models.gemma4.processor import Gemma4Processor

    return Gemma4Processor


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
    _processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=("lm_head", *(f"model.{part}" for part in _PARTS)),
)
