"""Qwen3-VL-30B-A3B-Instruct, shrunk. As published, its experts are stacked and transposed."""

from testbed.tiny import qwen3_vl
from testbed.tiny.parts import weights

EXPERTS, HIDDEN, INNER = 4, 64, 48


def write(folder, seed):
    from transformers import Qwen3VLMoeForConditionalGeneration

    config = qwen3_vl.write_configs(
        folder,
        "qwen3_vl_moe",
        "Qwen3VLMoe",
        tied=False,
        num_experts=EXPERTS,
        num_experts_per_tok=2,
        moe_intermediate_size=INNER,
        norm_topk_prob=True,
        decoder_sparse_step=1,
        mlp_only_layers=[],
    )
    shapes = weights.shapes(Qwen3VLMoeForConditionalGeneration, config)
    for name in [name for name in shapes if ".experts." in name]:
        del shapes[name]
        owner = name.partition(".experts.")[0]
        shapes[f"{owner}.experts.gate_up_proj"] = (EXPERTS, HIDDEN, 2 * INNER)
        shapes[f"{owner}.experts.down_proj"] = (EXPERTS, INNER, HIDDEN)
    tensors = weights.draw(shapes, seed)
    for name, tensor in tensors.items():
        if ".experts." in name:
            tensor *= tensor.shape[2] ** 0.5  # only its middle axis is the fan-in
    tensors["lm_head.weight"][config["text_config"]["bos_token_id"] :] = 0
    weights.write_shards(folder, tensors, 2)
