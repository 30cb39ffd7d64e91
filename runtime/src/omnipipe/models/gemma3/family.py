"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.common.weights.naming import LLAVA_STYLE_PREFIXES
from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.gemma3 import config
from omnipipe.models.gemma3.footprint import footprint
from omnipipe.models.gemma3.processor import Gemma3Processor


def _torch_parts() -> TorchParts:
    from omnipipe.models.gemma3.encoders import Gemma3Encoders
    from omnipipe.models.gemma3.language_model import Gemma3LanguageModel

    return TorchParts(Gemma3Encoders, Gemma3LanguageModel.needed, Gemma3LanguageModel)


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.gemma3.sglang import Gemma3SGLangModel

    return Gemma3SGLangModel


FAMILY = Family(
    "gemma3",
    ("gemma3",),
    config.dimensions,
    footprint,
    Gemma3Processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=LLAVA_STYLE_PREFIXES,
)
