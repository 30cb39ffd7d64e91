"""gemma-4-26B-A4B-it, shrunk. It has experts, attends both ways in an image, and does not hear."""

import numpy as np

from testbed.tiny import gemma4
from testbed.tiny.parts import gemma4_common, weights

EXPERTS = 4
CONFIG = {
    "model_type": "gemma4",
    "text_config": gemma4_common.LARGER_TEXT
    | {
        "model_type": "gemma4_text",
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": EXPERTS,
        "top_k_experts": 2,
        "moe_intermediate_size": 64,
    },
    "vision_config": gemma4_common.VISION | {"standardize": True},
    "audio_config": None,
}


def write(folder, seed):
    from transformers import Gemma4ForConditionalGeneration

    config, ids = gemma4_common.write_configs(folder, "Gemma4", CONFIG, gemma4.EXTRACTOR)
    tensors = gemma4_common.draw(weights.shapes(Gemma4ForConditionalGeneration, config), ids, seed)
    for owner in {name.partition(".experts.")[0] for name in tensors if ".experts." in name}:
        gate, up, down = (
            np.stack([tensors.pop(f"{owner}.experts.{n}.{side}.weight") for n in range(EXPERTS)])
            for side in ("gate_proj", "up_proj", "down_proj")
        )
        tensors[f"{owner}.experts.gate_up_proj"] = np.concatenate([gate, up], 1)
        tensors[f"{owner}.experts.down_proj"] = down
    weights.write_shards(folder, tensors, 2)
