"""Qwen3-VL-2B-Instruct, shrunk in depth, width and vocabulary. Its head is its embeddings."""

from testbed.tiny import qwen3_omni
from testbed.tiny.parts import files, weights

ADDED_TOKENS = qwen3_omni.ADDED_TOKENS[: qwen3_omni.ADDED_TOKENS.index("</think>") + 1]

_PIXELS = {
    "processor_class": "Qwen3VLProcessor",
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "patch_size": 16,
    "merge_size": 2,
    "temporal_patch_size": 2,
}
IMAGES = _PIXELS | {
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "size": {"shortest_edge": 65536, "longest_edge": 16777216},
}
VIDEOS = _PIXELS | {
    "video_processor_type": "Qwen3VLVideoProcessor",
    "size": {"shortest_edge": 4096, "longest_edge": 25165824},
}


def write(folder, seed):
    from transformers import Qwen3VLForConditionalGeneration

    config = write_configs(folder, "qwen3_vl", "Qwen3VL", tied=True)
    tensors = weights.draw(weights.shapes(Qwen3VLForConditionalGeneration, config), seed)
    del tensors["lm_head.weight"]
    # At their full size, the embeddings would make every token predict itself.
    embeddings = tensors["model.language_model.embed_tokens.weight"]
    embeddings /= 8
    embeddings[config["text_config"]["bos_token_id"] :] /= 16
    weights.write_file(folder / "model.safetensors", tensors)


def write_configs(folder, model_type, architecture, tied, **experts):
    """Every file but the weights. Returns the content of config.json."""
    ids = _write_tokenizer(folder)
    ends = {"bos_token_id": ids["<|endoftext|>"], "eos_token_id": ids["<|im_end|>"]}
    config = {
        "architectures": [f"{architecture}ForConditionalGeneration"],
        "model_type": model_type,
        "tie_word_embeddings": tied,
        **{f"{kind}_token_id": ids[f"<|{kind}_pad|>"] for kind in ("image", "video")},
        **{f"vision_{end}_token_id": ids[f"<|vision_{end}|>"] for end in ("start", "end")},
        "text_config": {
            "model_type": f"{model_type}_text",
            "dtype": "float32",
            "vocab_size": 384,
            "max_position_embeddings": 262144,
            "num_hidden_layers": 3,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 64,
            "hidden_act": "silu",
            "attention_bias": False,
            "rms_norm_eps": 1e-6,
            "rope_theta": 5000000,
            "rope_scaling": {
                "rope_type": "default",
                "mrope_interleaved": True,
                "mrope_section": [12, 10, 10],
            },
            **({"tie_word_embeddings": True} if tied else {}),
            **ends,
            **experts,
        },
        "vision_config": {
            "model_type": model_type,
            "depth": 2,
            "deepstack_visual_indexes": [0, 1],
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_heads": 2,
            "out_hidden_size": 64,
            "num_position_embeddings": 64,
            "patch_size": 16,
            "spatial_merge_size": 2,
            "temporal_patch_size": 2,
        },
    }
    stops = [ids["<|im_end|>"], ids["<|endoftext|>"]]
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "generation_config.json", ends | {"eos_token_id": stops})
    files.write_json(folder / "preprocessor_config.json", IMAGES)
    files.write_json(folder / "video_preprocessor_config.json", VIDEOS)
    files.write_json(folder / "chat_template.json", {"chat_template": qwen3_omni.TEMPLATE})
    return config


def _write_tokenizer(folder):
    words, merges = files.vocabulary()
    files.write_vocabulary(folder, words, merges)
    added = {token: len(words) + index for index, token in enumerate(ADDED_TOKENS)}
    files.write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "Qwen2Tokenizer",
            "added_tokens_decoder": files.added_tokens(added, qwen3_omni.PLAIN_TOKENS),
            "add_prefix_space": False,
            "bos_token": None,
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
            "unk_token": None,
            "model_max_length": 262144,
        },
    )
    return added
