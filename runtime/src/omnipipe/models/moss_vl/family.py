"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.common.qwen_tokenizer import read_tokenizer
from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.moss_vl import config
from omnipipe.models.moss_vl.footprint import footprint
from omnipipe.models.moss_vl.processor import MossVLProcessor


def _torch_parts() -> TorchParts:
    from omnipipe.models.moss_vl import encoders, hf_config, language_model

    return TorchParts(
        encoders.MossVLEncoders, language_model.shapes, register_config=hf_config.register
    )


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.moss_vl.sglang import MossVLSGLangModel

    return MossVLSGLangModel


FAMILY = Family(
    "moss_vl",
    ("moss_vl",),
    config.dimensions,
    footprint,
    MossVLProcessor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=("model.language_model", "lm_head", "model.visual", "model.separator_token"),
    read_tokenizer=read_tokenizer,
)
