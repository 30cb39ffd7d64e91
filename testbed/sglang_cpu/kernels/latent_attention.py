"""An SGLang plugin that lets DeepSeek's latent attention run on the `torch_native` back end.

That back end names no form of it, so SGLang begins a prompt in one that needs a GPU kernel. This
names the form that SGLang itself uses for later chunks and for decoding.
"""

import os


def plug_in():
    if os.environ.get("SGLANG_EXTERNAL_MM_MODEL_ARCH") == "DeepseekVL2ForCausalLM":
        register()


def register():
    from sglang.srt.models.deepseek_common import attention_backend_handler as handlers

    handlers.AttentionBackendRegistry.register(
        "torch_native", lambda *_: handlers.AttnForwardMethod.MLA
    )
