"""Qwen3.5-35B-A3B, shrunk. As published, its experts are stacked as transformers holds them.

Every other layer has full attention, and as in Qwen3.5-27B three value heads share a key head.
"""

import numpy as np

from testbed.tiny import qwen3_5
from testbed.tiny.parts import weights

EXPERTS = 4


def write(folder, seed):
    from transformers import Qwen3_5MoeForConditionalGeneration

    config = qwen3_5.write_configs(
        folder,
        "qwen3_5_moe",
        "Qwen3_5Moe",
        tied=False,
        interval=2,
        linear_num_value_heads=6,
        num_experts=EXPERTS,
        num_experts_per_tok=2,
        moe_intermediate_size=96,
        shared_expert_intermediate_size=32,
    )
    tensors = qwen3_5.drawn(weights.shapes(Qwen3_5MoeForConditionalGeneration, config), seed)
    for owner in {name.partition(".experts.")[0] for name in tensors if ".experts." in name}:
        gate, up, down = (
            np.stack(
                [tensors.pop(f"{owner}.experts.{n}.{part}_proj.weight") for n in range(EXPERTS)]
            )
            for part in ("gate", "up", "down")
        )
        tensors[f"{owner}.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        tensors[f"{owner}.experts.down_proj"] = down
    tensors["lm_head.weight"][config["text_config"]["eos_token_id"] :] = 0
    weights.write_shards(folder, tensors, 2)
