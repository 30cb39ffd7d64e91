"""The families, and which one a checkpoint belongs to."""

from dataclasses import replace

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.syntax.qwen import QwenSyntax
from omnipipe.models.deepseek_vl2.family import FAMILY as DEEPSEEK_VL2
from omnipipe.models.family import Family
from omnipipe.models.gemma3.family import FAMILY as GEMMA3
from omnipipe.models.gemma4.family import FAMILY as GEMMA4
from omnipipe.models.janus.family import FAMILY as JANUS
from omnipipe.models.llava.family import FAMILY as LLAVA
from omnipipe.models.moss_vl.family import FAMILY as MOSS_VL
from omnipipe.models.qwen3_5.family import FAMILY as QWEN3_5
from omnipipe.models.qwen3_omni.family import FAMILY as QWEN3_OMNI
from omnipipe.models.qwen3_vl.family import FAMILY as QWEN3_VL
from omnipipe.models.smolvlm.family import FAMILY as SMOLVLM
from omnipipe.prompt.planner import Planner
from omnipipe.protocol.errors import unsupported_model

FAMILIES = {
    family.name: family
    for family in (
        QWEN3_OMNI,
        QWEN3_VL,
        QWEN3_5,
        SMOLVLM,
        GEMMA3,
        GEMMA4,
        LLAVA,
        JANUS,
        DEEPSEEK_VL2,
        MOSS_VL,
    )
}

_ADVICE = {
    "multi_modality": ". For Janus-Pro, use its conversion to transformers' layout, such as "
    "deepseek-community/Janus-Pro-1B or deepseek-community/Janus-Pro-7B",
    "gemma3_text": ". Of Gemma 3, only the sizes with a vision encoder are served: 4B and larger",
}


def family_of(checkpoint: Checkpoint) -> Family:
    model_type = checkpoint.json("config.json").get("model_type")
    for family in FAMILIES.values():
        if model_type in family.model_types:
            return family
    supported = ", ".join(name for family in FAMILIES.values() for name in family.model_types)
    raise unsupported_model(
        f"{checkpoint.name} has the model_type {model_type!r}; those supported are {supported}"
        + _ADVICE.get(str(model_type), "")
    )


def planner_for(checkpoint: Checkpoint, context_length: int | None = None) -> Planner:
    family = family_of(checkpoint)
    dimensions = family.dimensions(checkpoint)
    context_length = dimensions.context(context_length)
    processor = family.processor(checkpoint, context_length)
    if processor.capabilities.syntax is None:
        # Fine-tunes of any family adopt Qwen's calls. The chat template decides whether this has.
        processor.capabilities = replace(processor.capabilities, syntax=QwenSyntax())
    return Planner(
        checkpoint,
        family.name,
        processor,
        dimensions.vocab_size,
        context_length,
        family.read_tokenizer,
    )
