"""An SGLang plugin that lets Gemma 4 run on a CPU without compiled kernels.

SGLang allows it only back ends that need them, and on a CPU it fuses its norms and its routing.
This allows the `torch_native` back end, and picks SGLang's plain torch for other devices.
"""

import os

_FUSED = (
    *("gemma_qkv_rmsnorm", "gemma_rmsnorm_residual_scalar", "gemma_dual_rmsnorm_residual_scalar"),
    *("gemma4_fused_routing", "gemma_routing_post_topk"),
)


def plug_in():
    if not os.environ.get("SGLANG_EXTERNAL_MM_MODEL_ARCH", "").startswith("Gemma4"):
        return
    import torch
    from sglang.srt.arg_groups.model_overrides import gemma4

    gemma4._BUILTIN_ATTENTION_BACKENDS += ("torch_native",)
    vars(torch.ops.sgl_kernel).update({f"{name}_cpu": None for name in _FUSED})

    from sglang.srt.models import gemma4_causal

    gemma4_causal._is_cpu = False
