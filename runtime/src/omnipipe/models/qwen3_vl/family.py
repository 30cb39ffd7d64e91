"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.common.qwen_tokenizer import read_tokenizer
from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.qwen3_vl import config
from omnipipe.models.qwen3_vl.footprint import footprint
from omnipipe.models.qwen3_vl.processor import Qwen3VLProcessor


def _torch_parts() -> TorchParts:
    from omnipipe.models.qwen3_vl import encoders, language_model

    return TorchParts(
        encoders.Qwen3VLEncoders, language_model.shapes, language_model.Qwen3VLLanguageModel
    )


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.qwen3_vl.sglang import Qwen3VLSGLangModel

    return Qwen3VLSGLangModel


FAMILY = Family(
    "qwen3_vl",
    ("qwen3_vl", "qwen3_vl_moe"),
    config.dimensions,
    footprint,
    Qwen3VLProcessor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=("model.language_model", "lm_head", "model.visual"),
    read_tokenizer=read_tokenizer,
)
