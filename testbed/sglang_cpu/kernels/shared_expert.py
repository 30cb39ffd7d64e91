"""An SGLang plugin that stands in for the Triton kernel that adds Qwen3.5's shared expert.

SGLang calls that kernel on any processor without AMX.
"""

import os


def plug_in():
    if os.environ.get("SGLANG_EXTERNAL_MM_MODEL_ARCH") == "Qwen3_5MoeForConditionalGeneration":
        from sglang.srt.models import qwen2_moe

        qwen2_moe.fused_gate_sigmoid_mul_add = add_gated


def add_gated(hidden, gate_weight, shared, routed):
    routed += (hidden @ gate_weight).sigmoid()[:, None] * shared
