"""Stands in for SGLang's compiled kernels, whose CPU build is not on PyPI.

On a processor without AMX, SGLang imports a few of them by name and then computes with plain torch.
Only its Qwen3.5 calls some, which `linear_attention` has.
"""

import sys

import linear_attention
import torch


class _Absent:
    def __init__(self, name):
        self._name = name

    def __call__(self, *arguments, **options):
        raise RuntimeError(f"SGLang called its kernel {self._name}, which the stand-in lacks")


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _Absent(name)


# SGLang looks some up as torch operators, and imports others from a submodule.
_OPERATORS = {name: each for name, each in vars(linear_attention).items() if name.endswith("_cpu")}
_NEVER_CALLED = (
    *("fused_qk_gemma_rmsnorm", "gemma_qkv_rmsnorm", "gemma_rmsnorm_residual_scalar"),
    *("gemma_dual_rmsnorm_residual_scalar", "gemma4_fused_routing", "gemma_routing_post_topk"),
)
_OPERATORS |= {f"{name}_cpu": _Absent(f"{name}_cpu") for name in _NEVER_CALLED}
vars(torch.ops.sgl_kernel).update(_OPERATORS)
sys.modules[f"{__name__}.mamba"] = linear_attention
