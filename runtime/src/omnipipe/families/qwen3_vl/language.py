"""Qwen3-VL's text model, for the embedded engine."""

import torch

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.qwen3_vl.config import NAMES, STACKS
from omnipipe.families.qwen3_vl.towers import whole_config
from omnipipe.families.weights.decoder import TextLanguage
from omnipipe.families.weights.deepstack import DeepstackDecoder
from omnipipe.families.weights.inventory import headers_of


class Language(DeepstackDecoder, TextLanguage):
    names = NAMES
    configure = staticmethod(whole_config)


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Experts may be apart, or stacked: transposed as published, or as transformers holds them."""
    needed, headers = Language.needed(checkpoint), headers_of(checkpoint)
    if not any(name.endswith(STACKS) for name in headers):
        return needed
    needed = {name: shape for name, shape in needed.items() if ".experts." not in name}
    empty = Language(checkpoint, "meta", torch.float32).model
    for name, stack in empty.named_parameters(NAMES.text[0]):
        if name.endswith(STACKS):
            as_held = name in headers and headers[name].shape == stack.shape
            needed[name] = tuple((stack if as_held else stack.mT).shape)
    return needed
