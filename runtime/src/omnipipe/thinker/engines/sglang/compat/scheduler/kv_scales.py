"""A checkpoint's scales for an FP8 KV cache."""

import re

from sglang.srt.model_loader.weight_utils import default_weight_loader
from sglang.srt.runtime_context import get_model
from torch import nn

from omnipipe.models.common.sglang_model import SGLangModel, Weights

_STORED_BY_MODELOPT = re.compile(r"layers\.(\d+)\.self_attn\.[kv]_proj\.([kv]_scale)$")
_HELD_BY_SGLANG = re.compile(r"layers\.(\d+)\.(?:self_attn\.)?attn\.([kv]_scale)$")
_UNQUANTISED = ("auto", "bf16", "bfloat16")
"""Of `--kv-cache-dtype`. `auto` would follow a model's `quant_config`, but ours have none."""
_UNSET = -1.0


def loading(model: SGLangModel, weights: Weights) -> Weights:
    """Puts ModelOpt's scales into the model, and yields every other weight.

    SGLang's Qwen2 would drop those scales, and its DeepSeek would fail on them.
    """
    held = ((_HELD_BY_SGLANG.search(name), each) for name, each in model.named_parameters())
    scales = {found.groups(): parameter for found, parameter in held if found}
    for name, tensor in weights:
        if not (found := _STORED_BY_MODELOPT.search(name)):
            yield name, tensor
        elif found.groups() in scales:
            default_weight_loader(scales[found.groups()], tensor)


def unset_if_unused(model: nn.Module) -> None:
    """SGLang divides by the scales only as it writes a quantised cache. FlashInfer and Triton
    multiply by them as they read any cache, so one of 16 bits would give wrong answers.
    """
    if get_model().kv_cache_dtype in _UNQUANTISED:
        for name, parameter in model.named_parameters():
            if name.endswith((".k_scale", ".v_scale")):
                parameter.data.fill_(_UNSET)
