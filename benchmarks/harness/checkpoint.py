"""Qwen3-Omni with its real preprocessing and next to no arithmetic, which stands in for a GPU."""

from pathlib import Path

from testbed.tiny import qwen3_omni
from testbed.tiny.parts import files, weights


def write(folder: Path) -> None:
    from transformers import Qwen3OmniMoeForConditionalGeneration

    config = qwen3_omni.write_configs(folder)
    thinker = config["thinker_config"]
    thinker["vision_config"] |= {"depth": 1, "deepstack_visual_indexes": [0], "num_heads": 1}
    thinker["vision_config"] |= {"hidden_size": 16, "intermediate_size": 16}
    thinker["text_config"] |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    thinker["text_config"] |= {"num_key_value_heads": 1}
    config["enable_audio_output"] = False
    files.write_json(folder / "config.json", config)
    tensors = weights.draw(weights.shapes(Qwen3OmniMoeForConditionalGeneration, config), 0)
    # Only printable ASCII can win, so that every server sends each token at once.
    words, _ = files.vocabulary()
    printable = [index for word, index in words.items() if word.isascii()]
    head = tensors["thinker.lm_head.weight"]
    head[[index for index in range(len(head)) if index not in printable]] = 0
    weights.write_shards(folder, tensors, 1)
