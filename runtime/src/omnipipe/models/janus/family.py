"""The family's parts. Each tier imports only those that it runs."""

from omnipipe.models.family import Family, ProcessorClass, SGLangModelClass, TorchParts
from omnipipe.models.janus import config
from omnipipe.models.janus.footprint import footprint


def _processor() -> ProcessorClass:
    from omnipipe.models.janus.processor import JanusProcessor

    return JanusProcessor


def _torch_parts() -> TorchParts:
    from omnipipe.models.janus import encoders, language_model

    return TorchParts(
        encoders.JanusEncoders, language_model.shapes, language_model.JanusLanguageModel
    )


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.janus.sglang import JanusSGLangModel

    return JanusSGLangModel


FAMILY = Family(
    "janus",
    ("janus",),
    config.dimensions,
    footprint,
    _processor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=(
        *("model.language_model", "lm_head", "model.vision_model", "model.aligner"),
        *("model.vqmodel", "model.generation_embeddings"),
        *("model.generation_aligner", "model.generation_head"),
    ),
)
