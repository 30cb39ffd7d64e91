"""Stands in for SGLang's compiled kernels, whose CPU build is not on PyPI.

On a processor without AMX, SGLang imports a few of them by name and then computes with plain torch.
"""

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


# SGLang's own server, which is the benchmarks' peer, also looks these up as torch operators.
_OPERATORS = (
    "fused_qk_gemma_rmsnorm_cpu",
    "fused_qk_gemma_rmsnorm_with_gate_cpu",
    "fused_qkvzba_split_reshape_cat_contiguous_cpu",
    "fused_sigmoid_mul_cpu",
)
vars(torch.ops.sgl_kernel).update({name: _Absent(name) for name in _OPERATORS})
