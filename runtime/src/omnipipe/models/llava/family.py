"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.common.weights.naming import LLAVA_STYLE_PREFIXES
from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.llava import config
from omnipipe.models.llava.footprint import footprint
from omnipipe.models.llava.processor import LlavaProcessor
from omnipipe.models.llava.tokenizer import read_tokenizer


def _torch_parts() -> TorchParts:
    from omnipipe.models.llava.encoders import LlavaEncoders
    from omnipipe.models.llava.language_model import LlavaLanguageModel

    return TorchParts(LlavaEncoders, LlavaLanguageModel.needed, LlavaLanguageModel)


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.llava.sglang import LlavaSGLangModel

    return LlavaSGLangModel


FAMILY = Family(
    "llava",
    ("llava", "llava_next", "llava_onevision", "llava_next_video"),
    config.dimensions,
    footprint,
    LlavaProcessor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=LLAVA_STYLE_PREFIXES,
    read_tokenizer=read_tokenizer,
)
