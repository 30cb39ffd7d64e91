"""An SGLang plugin that lets Gemma 4 run on a CPU without compiled kernels.

SGLang allows it only back ends that need them, and on a CPU it fuses its norms and its routing.
This allows the `torch_native` back end, and picks SGLang's plain torch for other devices.
"""

import os


def plug_in():
    if not os.environ.get("SGLANG_EXTERNAL_MM_MODEL_ARCH", "").startswith("Gemma4"):
        return
    from sglang.srt.arg_groups.model_overrides import gemma4
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
    from sglang.srt.models import gemma4_causal

    gemma4._BUILTIN_ATTENTION_BACKENDS += ("torch_native",)
    gemma4_causal._is_cpu = False
    for name in ("_run_sdpa_forward_extend", "_run_sdpa_forward_decode"):
        setattr(TorchNativeAttnBackend, name, _windowed(getattr(TorchNativeAttnBackend, name)))


def _windowed(attend):
    """That back end writes to the pool for sliding windows, but reads it at the other's slots."""
    import torch
    from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind

    def translated(backend, query, output, keys, values, slots, requests, lengths, *more, **named):
        if named["sliding_window_size"] is not None:
            own = slots[requests, : lengths.max()].long()
            slots = backend.runner_ids.ids_in(IdSpaceKind.SLIDING_WINDOW, own)
            requests = torch.arange(len(requests))
        return attend(
            backend, query, output, keys, values, slots, requests, lengths, *more, **named
        )

    return translated
