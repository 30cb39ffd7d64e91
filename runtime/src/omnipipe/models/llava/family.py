"""The family's parts. Each tier imports only those that it runs."""

from omnipipe.models.common.weights.naming import LLAVA_STYLE_PREFIXES
from omnipipe.models.family import Family, ProcessorClass, SGLangModelClass, TorchParts
from omnipipe.models.llava import config
from omnipipe.models.llava.footprint import footprint
from omnipipe.models.llava.tokenizer import read_tokenizer


def _processor() -> ProcessorClass:
    from omnipipe.models.llava.processor import LlavaProcessor

    return LlavaProcessor


def _torch_parts() -> TorchParts:
    from omnipipe.models.llava import encoders, language_model

    return TorchParts(
        encoders.LlavaEncoders, language_model.shapes, language_model.LlavaLanguageModel
    )


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.llava.sglang import LlavaSGLangModel

    return LlavaSGLangModel


FAMILY = Family(
    "llava",
    ("llava", "llava_next", "llava_onevision", "llava_next_video"),
    config.dimensions,
    footprint,
    _processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=LLAVA_STYLE_PREFIXES,
    read_tokenizer=read_tokenizer,
)
