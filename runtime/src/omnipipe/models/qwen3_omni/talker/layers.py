"""Faster forms of two of transformers' layers, for the small batches of a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations import moe

from omnipipe.models.common.speech import MAX_UTTERANCES


def fuse_norms(model: nn.Module) -> None:
    """torch's RMSNorm is one kernel. transformers' is eight, which is half of a layer's."""
    modules: list[tuple[str, Any]] = list(model.named_modules())
    for name, module in modules:
        if type(module).__name__.endswith("RMSNorm"):
            fused = nn.RMSNorm(len(module.weight), module.variance_epsilon, device="meta")
            fused.weight = module.weight
            model.set_submodule(name, fused)


def use_recordable_experts(model: Any) -> None:
    """transformers' usual kernel can wait for the device, which a CUDA graph does not allow."""
    moe.ALL_EXPERTS_FUNCTIONS.register("omnipipe", _run_experts)
    model.config._experts_implementation = "omnipipe"


def _run_experts(experts: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    output: Tensor
    if len(hidden) > MAX_UTTERANCES:  # only a prefill, which is not in a graph
        output = moe.grouped_mm_experts_forward(experts, hidden, chosen, weights)
    elif 2 * chosen.numel() <= experts.num_experts:
        output = moe.batched_mm_experts_forward(experts, hidden, chosen, weights)
    else:
        # Reading every expert once is now cheaper than copying each token's experts for it.
        projected = nn.functional.linear(hidden, experts.gate_up_proj.flatten(0, 1))
        gate, up = projected.unflatten(1, (experts.num_experts, -1)).transpose(0, 1).chunk(2, -1)
        outputs = (experts.act_fn(gate) * up) @ experts.down_proj.mT
        tokens = torch.arange(len(hidden), device=hidden.device)[:, None]
        output = (outputs[chosen, tokens] * weights[..., None]).sum(1)
    return output
