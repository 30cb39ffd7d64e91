"""Qwen3-VL's text model, for the `transformers` engine."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.deepstack import DeepstackDecoder
from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.models.qwen3_vl.config import NAMES, STACKS
from omnipipe.models.qwen3_vl.encoders import whole_config


class Qwen3VLLanguageModel(DeepstackDecoder, TextLanguageModel):
    names = NAMES
    configure = staticmethod(whole_config)


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Experts may be apart, or stacked: transposed as published, or as transformers holds them."""
    needed, headers = Qwen3VLLanguageModel.needed(checkpoint), StoredWeights(checkpoint).headers
    if not any(name.endswith(STACKS) for name in headers):
        return needed
    needed = {name: shape for name, shape in needed.items() if ".experts." not in name}
    empty = Qwen3VLLanguageModel(ModuleLoader(checkpoint)).model
    for name, stack in empty.named_parameters(NAMES.text[0]):
        if name.endswith(STACKS):
            as_held = name in headers and headers[name].shape == stack.shape
            needed[name] = tuple((stack if as_held else stack.mT).shape)
    return needed
