"""The family's parts. Each tier imports only those that it runs."""

from omnipipe.models.family import Family, ProcessorClass, SGLangModelClass, TorchParts
from omnipipe.models.smolvlm import config
from omnipipe.models.smolvlm.footprint import footprint


def _processor() -> ProcessorClass:
    from omnipipe.models.smolvlm.processor import SmolVLMProcessor

    return SmolVLMProcessor


def _torch_parts() -> TorchParts:
    from omnipipe.models.smolvlm import encoders, language_model

    return TorchParts(
        encoders.SmolVLMEncoders, language_model.shapes, language_model.SmolVLMLanguageModel
    )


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
