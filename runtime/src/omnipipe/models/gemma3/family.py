"""The family's parts. Each tier imports only those that it runs."""

from omnipipe.models.common.weights.naming import LLAVA_STYLE_PREFIXES
from omnipipe.models.family import Family, ProcessorClass, SGLangModelClass, TorchParts
from omnipipe.models.gemma3 import config
from omnipipe.models.gemma3.footprint import footprint


def _processor() -> ProcessorClass:
    from omnipipe.models.gemma3.processor import Gemma3Processor

    return Gemma3Processor


def _torch_parts() -> TorchParts:
    from omnipipe.models.gemma3 import encoders, language_model

    return TorchParts(
        encoders.Gemma3Encoders, language_model.shapes, language_model.Gemma3LanguageModel
    )


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.gemma3.sglang import Gemma3SGLangModel

    return Gemma3SGLangModel


FAMILY = Family(
    "gemma3",
    ("gemma3",),
    config.dimensions,
    footprint,
    _processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=LLAVA_STYLE_PREFIXES,
)
