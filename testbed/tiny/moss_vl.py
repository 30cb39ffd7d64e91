"""MOSS-VL-Instruct, shrunk in depth, width and vocabulary."""

import numpy as np

from testbed.tiny.parts import files, weights

ADDED_TOKENS = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"),
    *("<|image_pad|>", "<|video_pad|>", "<|time_start|>", "<|time_end|>"),
)
TEMPLATE = """\
{%- for turn in messages %}
    {{- '<|im_start|>' ~ turn.role ~ '\\n' }}
    {%- for part in ([{'text': turn.content}] if turn.content is string else turn.content) %}
        {{- {'image': '<|image|>', 'video': '<|video|>'}.get(part.type, part.text) }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' }}"""

PICTURES = {
    "size": {"shortest_edge": 4096, "longest_edge": 16777216},
    "patch_size": 16,
    "temporal_patch_size": 1,
    "merge_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
FRAMES = {"video_fps": 1.0, "min_frames": 1, "max_frames": 256, "video_max_pixels": 201326592}

HIDDEN, INNER, HEAD, HEADS, KEY_HEADS = 64, 48, 64, 2, 1
LAYERS, CROSSING = 4, [1, 3]
TOWER, PATCH, TAPS = 16, 16, [0, 1]


def write(folder, seed):
    words, merges = files.vocabulary()
    added = {token: len(words) + index for index, token in enumerate(ADDED_TOKENS)}
    files.write_vocabulary(folder, words, merges)
    tokenizer = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": files.added_tokens(added),
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "unk_token": None,
    }
    config = _config(added)
    files.write_json(folder / "tokenizer_config.json", tokenizer)
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "preprocessor_config.json", PICTURES)
    files.write_json(folder / "video_preprocessor_config.json", PICTURES | FRAMES)
    files.write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    (folder / "configuration_moss_vl.py").write_text("raise SystemExit('checkpoint code ran')\n")

    tensors = weights.draw(_tower() | _text(config["text_config"]["vocab_size"]), seed)
    tensors["lm_head.weight"][len(words) :] = 0
    for name, tensor in tensors.items():
        if name.endswith("_gate"):  # at zero, as before training, no picture would matter
            tensor += 1
        if name.endswith("cross_attn.q_norm.weight"):  # or a token sees only the rows' mean
            tensor *= 3
    tensors["model.separator_token"] *= np.float32(10)
    weights.write_shards(folder, tensors, 2)


def _config(ids):
    return {
        "architectures": ["MossVLForConditionalGeneration"],
        "auto_map": {"AutoConfig": "configuration_moss_vl.MossVLConfig"},
        "model_type": "moss_vl",
        "dtype": "float32",
        "tie_word_embeddings": False,
        "image_token_id": ids["<|image_pad|>"],
        "video_token_id": ids["<|video_pad|>"],
        "vision_start_token_id": ids["<|vision_start|>"],
        "vision_end_token_id": ids["<|vision_end|>"],
        "vision_seq_pad_multiple": 1,
        "text_config": {
            "model_type": "moss_vl_text",
            "attention_bias": False,
            "bos_token_id": ids["<|endoftext|>"],
            "eos_token_id": ids["<|im_end|>"],
            "cross_attention_layers": CROSSING,
            "head_dim": HEAD,
            "hidden_act": "silu",
            "hidden_size": HIDDEN,
            "intermediate_size": INNER,
            "max_position_embeddings": 262144,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KEY_HEADS,
            "num_hidden_layers": LAYERS,
            "rms_norm_eps": 1e-6,
            "rope_scaling": {
                "mrope_interleaved": True,
                "mrope_section": [12, 10, 10],
                "rope_type": "default",
            },
            "rope_theta": 5000000,
            "vocab_size": max(ids.values()) + 1,
        },
        "vision_config": {
            "model_type": "moss_vl_vision",
            "deepstack_visual_indexes": TAPS,
            "depth": len(TAPS) + 1,
            "hidden_act": "gelu_pytorch_tanh",
            "hidden_size": TOWER,
            "in_channels": 3,
            "intermediate_size": INNER,
            "num_heads": 1,
            "num_position_embeddings": 2304,
            "out_hidden_size": HIDDEN,
            "patch_size": PATCH,
            "spatial_merge_size": 2,
            "temporal_patch_size": 1,
        },
    }


def _tower():
    wide = 4 * TOWER * (len(TAPS) + 1)
    block = {"norm1": (TOWER,), "norm2": (TOWER,)}
    block |= {"attn.qkv": (3 * TOWER, TOWER), "attn.proj": (TOWER, TOWER)}
    block |= {"mlp.linear_fc1": (INNER, TOWER), "mlp.linear_fc2": (TOWER, INNER)}
    parts = {"patch_embed.proj": (TOWER, 3, 1, PATCH, PATCH)}
    parts |= {"merger.linear_fc1": (wide, wide), "merger.linear_fc2": (HIDDEN, wide)}
    for index in range(len(TAPS) + 1):
        parts[f"merger.norms.{index}"] = (TOWER,)
        parts |= {f"blocks.{index}.{name}": shape for name, shape in block.items()}
    shapes = {"model.visual.pos_embed.weight": (2304, TOWER), "model.separator_token": (HIDDEN,)}
    for name, shape in parts.items():
        shapes |= {f"model.visual.{name}.weight": shape, f"model.visual.{name}.bias": shape[:1]}
    return shapes


def _text(words):
    shapes = {"embed_tokens.weight": (words, HIDDEN), "norm.weight": (HIDDEN,)}
    attention = {"q_proj": (HEADS * HEAD, HIDDEN), "o_proj": (HIDDEN, HEADS * HEAD)}
    attention |= dict.fromkeys(("k_proj", "v_proj"), (KEY_HEADS * HEAD, HIDDEN))
    attention |= dict.fromkeys(("q_norm", "k_norm"), (HEAD,))
    for index in range(LAYERS):
        kind = "cross_attn" if index in CROSSING else "self_attn"
        parts = {f"{kind}.{name}": shape for name, shape in attention.items()}
        parts |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (HIDDEN,))
        parts |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (INNER, HIDDEN))
        parts["mlp.down_proj"] = (HIDDEN, INNER)
        shapes |= {f"layers.{index}.{name}.weight": shape for name, shape in parts.items()}
        if index in CROSSING:
            shapes |= {f"layers.{index}.cross_attn_{part}_gate": (1,) for part in ("attn", "mlp")}
    named = {f"model.language_model.{name}": shape for name, shape in shapes.items()}
    return named | {"lm_head.weight": (words, HIDDEN)}
