"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.common.qwen_tokenizer import read_tokenizer
from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.qwen3_omni import config
from omnipipe.models.qwen3_omni.footprint import footprint
from omnipipe.models.qwen3_omni.processor import Qwen3OmniProcessor


def _torch_parts() -> TorchParts:
    from omnipipe.models.qwen3_omni import encoders, language_model
    from omnipipe.models.qwen3_omni.talker.model import Qwen3OmniTalker

    return TorchParts(
        encoders.Qwen3OmniEncoders,
        language_model.shapes,
        language_model.Qwen3OmniLanguageModel,
        Qwen3OmniTalker,
    )


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.qwen3_omni.sglang import Qwen3OmniSGLangModel

    return Qwen3OmniSGLangModel


FAMILY = Family(
    "qwen3_omni",
    ("qwen3_omni_moe",),
    config.dimensions,
    footprint,
    Qwen3OmniProcessor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=(
        *("thinker.model", "thinker.lm_head", "thinker.visual", "thinker.audio_tower"),
        *("talker", "code2wav"),
    ),
    read_tokenizer=read_tokenizer,
)
