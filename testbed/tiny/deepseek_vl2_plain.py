"""DeepSeek-VL2-Tiny, shrunk: ordinary attention, for which SGLang has another language model."""

from functools import partial

from testbed.tiny import deepseek_vl2

PLAIN = {
    "use_mla": False,
    "q_lora_rank": None,
    "kv_lora_rank": None,
    "qk_nope_head_dim": 0,
    "qk_rope_head_dim": 0,
    "v_head_dim": 0,
    "topk_method": "greedy",
}

# That model's experts are a GPU kernel, so here every layer is dense.
write = partial(deepseek_vl2.write, text=PLAIN | {"first_k_dense_replace": 2})
