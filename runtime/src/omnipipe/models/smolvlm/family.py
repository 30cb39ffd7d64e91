"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.smolvlm import config
from omnipipe.models.smolvlm.footprint import footprint
from omnipipe.prompt.replacement import MediaProcessor


def _processor(checkpoint: Checkpoint, context_length: int) -> MediaProcessor:
    """It needs num2words, which a thinker lacks."""
    from omnipipe.models.smolvlm.processor import SmolVLMProcessor

    return SmolVLMProcessor(checkpoint, context_length)


def _torch_parts() -> TorchParts:
    from omnipipe.models.smolvlm.encoders import SmolVLMEncoders
    from omnipipe.models.smolvlm.language_model import SmolVLMLanguageModel

    return TorchParts(SmolVLMEncoders, SmolVLMLanguageModel.needed, SmolVLMLanguageModel)


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.smolvlm.sglang import SmolVLMSGLangModel

    return SmolVLMSGLangModel


FAMILY = Family(
    "smolvlm",
    ("smolvlm", "idefics3"),
    config.dimensions,
    footprint,
    _processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=("model.text_model", "lm_head", "model.vision_model", "model.connector"),
)
