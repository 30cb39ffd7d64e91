"""Qwen3-VL's text model, for the `transformers` engine."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.deepstack import DeepstackDecoder
from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.common.weights.naming import STACKS
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.models.qwen3_vl.config import NAMES
from omnipipe.models.qwen3_vl.encoders import whole_config


class Qwen3VLLanguageModel(DeepstackDecoder, TextLanguageModel):
    names = NAMES
    configure = staticmethod(whole_config)


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Experts may be apart, or stacked: transposed as published, or as transformers holds them."""
    headers = StoredWeights(checkpoint).headers
    if not any(name.endswith(STACKS) for name in headers):
        return Qwen3VLLanguageModel.needed(checkpoint)
    needed = Qwen3VLLanguageModel.needed_with_stacks(checkpoint)
    for name, shape in needed.items():
        if name.endswith(STACKS) and not (name in headers and headers[name].shape == shape):
            needed[name] = (shape[0], shape[2], shape[1])
    return needed
