"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.deepseek_vl2 import config
from omnipipe.models.deepseek_vl2.footprint import footprint
from omnipipe.models.deepseek_vl2.processor import DeepseekVL2Processor
from omnipipe.models.family import Family, SGLangModelClass, TorchParts


def _torch_parts() -> TorchParts:
    from omnipipe.models.deepseek_vl2 import encoders, language_model

    return TorchParts(encoders.DeepseekVL2Encoders, language_model.shapes)


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.deepseek_vl2.sglang import DeepseekVL2SGLangModel

    return DeepseekVL2SGLangModel


FAMILY = Family(
    "deepseek_vl2",
    ("deepseek_vl_v2",),
    config.dimensions,
    footprint,
    DeepseekVL2Processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=(
        "language.model",
        "language.lm_head",
        "vision",
        "projector",
        "image_newline",
        "view_seperator",
    ),
    architecture="DeepseekVL2ForCausalLM",
)
