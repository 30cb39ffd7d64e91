"""An SGLang plugin that lets Gemma 4 run on a CPU without compiled kernels.

SGLang allows it only back ends that need them, and on a CPU it fuses its norms and its routing.
This allows the `torch_native` back end, and picks SGLang's plain torch for other devices.
"""

import os


def plug_in():
    if os.environ.get("SGLANG_EXTERNAL_MM_MODEL_ARCH", "").startswith("Gemma4"):
        from sglang.srt.arg_groups.model_overrides import gemma4
        from sglang.srt.models import gemma4_causal

        gemma4._BUILTIN_ATTENTION_BACKENDS += ("torch_native",)
        gemma4_causal._is_cpu = False
