"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.qwen3_5 import config
from omnipipe.models.qwen3_5.footprint import footprint
from omnipipe.models.qwen3_5.processor import Qwen35Processor


def _torch_parts() -> TorchParts:
    from omnipipe.models.qwen3_5 import encoders, language_model

    return TorchParts(
        encoders.Qwen35Encoders, language_model.shapes, language_model.Qwen35LanguageModel
    )


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.qwen3_5.sglang import Qwen35SGLangModel

    return Qwen35SGLangModel


FAMILY = Family(
    "qwen3_5",
    (config.DENSE, config.MOE),
    config.dimensions,
    footprint,
    Qwen35Processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=("model.language_model", "lm_head", "model.visual"),
)
