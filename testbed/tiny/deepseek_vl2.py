"""DeepSeek-VL2, shrunk in depth, width and vocabulary: latent attention and biased routing."""

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from testbed.tiny.parts import files, weights

BOS, EOS, PAD = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜▁pad▁｜>"  # noqa: RUF001
GROUNDING = ("<|ref|>", "<|/ref|>", "<|det|>", "<|/det|>", "<|grounding|>")
CONTROL_TOKENS = (BOS, EOS, PAD, "<image>", *GROUNDING, "<|User|>", "<|Assistant|>")

# Every grid of up to nine tiles, by their number and then from the narrowest.
RESOLUTIONS = [
    [384 * across, 384 * (tiles // across)]
    for tiles in range(1, 10)
    for across in sorted(
        (each for each in range(1, tiles + 1) if not tiles % each),
        key=lambda each: (min(each, tiles // each), each),
    )
]

PROCESSOR = {
    "processor_class": "DeepseekVLV2Processor",
    "add_special_token": False,
    "candidate_resolutions": RESOLUTIONS,
    "downsample_ratio": 2,
    "ignore_id": -100,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "image_token": "<image>",
    "mask_prompt": False,
    "normalize": True,
    "pad_token": PAD,
    "patch_size": 14,
    "sft_format": "deepseek",
}

VISION = {"width": 32, "layers": 1, "heads": 2, "mlp_ratio": 3.7362}
LATENT = {
    "q_lora_rank": None,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.0,
    # The published ones have none, but on a CPU SGLang insists. A factor of 1 changes nothing.
    "rope_scaling": {"type": "yarn", "factor": 1.0, "original_max_position_embeddings": 4096},
}


def write(folder, seed, text=LATENT):
    ids = _write_tokenizer(folder)
    config = _config(ids, text)
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "processor_config.json", PROCESSOR)
    tensors = weights.draw(_tower_shapes(config) | _language_shapes(config), seed)
    tensors["language.lm_head.weight"][min(ids.values()) :] = 0
    # Drawn like a bias or by fan-in, these would be too small for a misplaced one to show.
    for name, scale in {"image_newline": 10, "view_seperator": 10, "vision.pos_embed": 100}.items():
        tensors[name] *= scale
    weights.write_shards(folder, tensors, 2)


def _write_tokenizer(folder):
    tokenizer = Tokenizer(models.BPE(*files.vocabulary()))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in CONTROL_TOKENS])
    ids = {token: tokenizer.token_to_id(token) for token in CONTROL_TOKENS}
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", special_tokens=[(BOS, ids[BOS])]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    files.write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "LlamaTokenizerFast",
            "processor_class": "DeepseekVLV2Processor",
            "added_tokens_decoder": files.added_tokens(ids),
            "add_bos_token": True,
            "add_eos_token": False,
            "bos_token": BOS,
            "eos_token": EOS,
            "pad_token": PAD,
            "unk_token": None,
            "legacy": True,
        },
    )
    return ids


def _config(ids, text):
    """As published, it names no architecture, and its language model names remote code."""
    return {
        "model_type": "deepseek_vl_v2",
        "torch_dtype": "float32",
        "tile_tag": "2D",
        "global_view_pos": "head",
        "candidate_resolutions": RESOLUTIONS,
        "vision_config": {
            "model_type": "vision",
            "model_name": "siglip_so400m_patch14_384",
            "patch_size": 14,
            **VISION,
        },
        "projector_config": {
            "model_type": "mlp_projector",
            "input_dim": VISION["width"],
            "n_embed": 64,
        },
        "language_config": {
            "model_type": "deepseek_v2",
            "architectures": ["DeepseekV2ForCausalLM"],
            "auto_map": {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV2ForCausalLM"},
            "bos_token_id": ids[BOS],
            "eos_token_id": ids[EOS],
            "vocab_size": 384,
            "max_position_embeddings": 4096,
            "num_hidden_layers": 2,
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "first_k_dense_replace": 1,
            "moe_intermediate_size": 32,
            "n_routed_experts": 4,
            "n_shared_experts": 2,
            "num_experts_per_tok": 2,
            "n_group": 1,
            "topk_group": 1,
            **text,
        },
    }


def _tower_shapes(config):
    import timm
    import torch

    with torch.device("meta"):
        tower = timm.create_model("vit_so400m_patch14_siglip_384", num_classes=0, **timm_sizes())
    found = {f"vision.{name}": tuple(each.shape) for name, each in tower.state_dict().items()}
    hidden = config["projector_config"]["n_embed"]
    for layer, inputs in ((0, 4 * VISION["width"]), (2, hidden)):
        found[f"projector.layers.{layer}.weight"] = (hidden, inputs)
        found[f"projector.layers.{layer}.bias"] = (hidden,)
    return found | {"image_newline": (hidden,), "view_seperator": (hidden,)}


def timm_sizes():
    return {"embed_dim": VISION["width"], "depth": VISION["layers"], "num_heads": VISION["heads"]}


def _language_shapes(config):
    """From transformers' text-only relatives, whose tensors have the same names."""
    from transformers import DeepseekV3ForCausalLM, Glm4MoeForCausalLM

    text = {key: value for key, value in config["language_config"].items() if key != "model_type"}
    relative = DeepseekV3ForCausalLM if text.get("use_mla", True) else Glm4MoeForCausalLM
    return {
        f"language.{name}": shape
        for name, shape in weights.shapes(relative, text).items()
        if text["topk_method"] == "noaux_tc" or not name.endswith("correction_bias")
    }
