"""The family's parts. Those that need torch are imported only when a thinker asks."""

from omnipipe.models.family import Family, SGLangModelClass, TorchParts
from omnipipe.models.janus import config
from omnipipe.models.janus.footprint import footprint
from omnipipe.models.janus.processor import JanusProcessor


def _torch_parts() -> TorchParts:
    from omnipipe.models.janus.encoders import JanusEncoders
    from omnipipe.models.janus.language_model import JanusLanguageModel

    return TorchParts(JanusEncoders, JanusLanguageModel.needed, JanusLanguageModel)


def _sglang_model() -> SGLangModelClass:
    from omnipipe.models.janus.sglang import JanusSGLangModel

    return JanusSGLangModel


FAMILY = Family(
    "janus",
    ("janus",),
    config.dimensions,
    footprint,
    JanusProcessor,
    _torch_parts,
    _sglang_model,
    tensor_prefixes=(
        *("model.language_model", "lm_head", "model.vision_model", "model.aligner"),
        *("model.vqmodel", "model.generation_embeddings"),
        *("model.generation_aligner", "model.generation_head"),
    ),
)
