"""Qwen3-Omni-30B-A3B-Instruct, shrunk in depth, width and vocabulary; or its configs, unshrunk."""

from testbed.tiny.parts import files, weights

# In the real order, so that they get the real ids after a vocabulary of the real size.
ADDED_TOKENS = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|object_ref_start|>", "<|object_ref_end|>"),
    *("<|box_start|>", "<|box_end|>", "<|quad_start|>", "<|quad_end|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>"),
    *("<tool_call>", "</tool_call>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>"),
    *("<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<tool_response>", "</tool_response>"),
    *("<think>", "</think>", "<|audio_start|>", "<|audio_end|>"),
    *("<tts_pad>", "<tts_text_bos>", "<tts_text_eod>", "<tts_text_bos_single>", "<|audio_pad|>"),
)
PLAIN_TOKENS = ADDED_TOKENS[ADDED_TOKENS.index("<tool_call>") : ADDED_TOKENS.index("</think>") + 1]
REAL_WORDS = 151643

# Like the Thinking checkpoint's, it needs a system turn to be a string when there are tools.
TEMPLATE = """\
{%- set media = {
    'image': '<|vision_start|><|image_pad|><|vision_end|>',
    'video': '<|vision_start|><|video_pad|><|vision_end|>',
    'audio': '<|audio_start|><|audio_pad|><|audio_end|>',
} %}
{%- set offered = tools | default([]) %}
{%- set briefed = offered and messages[0].role == 'system' %}
{%- if offered %}
    {{- '<|im_start|>system\\n' + (messages[0].content + '\\n\\n' if briefed else '') }}
    {{- 'Tools:\\n' ~ offered | map('tojson') | join('\\n') ~ '<|im_end|>\\n' }}
{%- endif %}
{%- for turn in messages[1 if briefed else 0:] %}
    {{- '<|im_start|>' ~ ('user\\n<tool_response>' if turn.role == 'tool' else turn.role) ~ '\\n' }}
    {%- if turn.reasoning_content %}
        {{- '<think>\\n' ~ turn.reasoning_content ~ '\\n</think>\\n\\n' }}
    {%- endif %}
    {%- if turn.content is string %}
        {{- turn.content }}
    {%- else %}
        {%- for part in turn.content %}{{ media.get(part.type, part.text) }}{% endfor %}
    {%- endif %}
    {%- for call in turn.tool_calls | default([]) | map(attribute='function') %}
        {{- '<tool_call>\\n{"name": "%s", "arguments": %s}' % (call.name, call.arguments) }}
        {{- '\\n</tool_call>' }}
    {%- endfor %}
    {{- ('\\n</tool_response>' if turn.role == 'tool' else '') ~ '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' }}
{{- '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '' }}"""

PREPROCESSOR = {
    "processor_class": "Qwen3OmniMoeProcessor",
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": 128,
    "hop_length": 160,
    "n_fft": 400,
    "sampling_rate": 16000,
    "return_attention_mask": True,
    "image_processor_type": "Qwen2VLImageProcessor",
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "min_pixels": 3136,
    "max_pixels": 12845056,
    "patch_size": 16,
    "merge_size": 2,
    "temporal_patch_size": 2,
}


def write(folder, seed):
    from transformers import Qwen3OmniMoeForConditionalGeneration

    config = write_configs(folder)
    tensors = weights.draw(weights.shapes(Qwen3OmniMoeForConditionalGeneration, config), seed)
    tensors["thinker.lm_head.weight"][config["im_start_token_id"] - 1 :] = 0
    # Or the waveform is nearly all clipped, and rounding errors grow a thousandfold.
    for name, tensor in tensors.items():
        if name.startswith("code2wav.") and name.endswith(("conv2.conv.weight", "6.conv.weight")):
            tensor *= 0.3
    weights.write_shards(folder, tensors, 3)


def write_configs(folder, full_size=False):
    """Every file but the weights. Returns the content of config.json."""

    def size(tiny, full):
        return full if full_size else tiny

    ids = _write_tokenizer(folder, size(0, REAL_WORDS))
    config = {
        "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
        "model_type": "qwen3_omni_moe",
        "dtype": size("float32", "bfloat16"),
        "enable_audio_output": True,
        "im_start_token_id": ids["<|im_start|>"],
        "im_end_token_id": ids["<|im_end|>"],
        "tts_pad_token_id": ids["<tts_pad>"],
        "tts_bos_token_id": ids["<tts_text_bos>"],
        "tts_eos_token_id": ids["<tts_text_eod>"],
        **{f"{role}_token_id": ids[role] for role in ("system", "user", "assistant")},
        "thinker_config": _thinker(size) | _media_tokens(ids) | {"user_token_id": ids["user"]},
        "talker_config": _talker(size) | _media_tokens(ids),
        "code2wav_config": _code2wav(size),
    }
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "generation_config.json", {"talker_max_new_tokens": 4096})
    files.write_json(folder / "preprocessor_config.json", PREPROCESSOR)
    files.write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    return config


def _write_tokenizer(folder, least_words):
    words, merges = files.vocabulary()
    words |= {f"unused{index}": index for index in range(len(words), least_words)}
    files.write_vocabulary(folder, words, merges)
    added = {token: len(words) + index for index, token in enumerate(ADDED_TOKENS)}
    named = {f"{kind}_token": f"<|{kind}_pad|>" for kind in ("image", "video", "audio")}
    for sense in ("vision", "audio"):
        named[f"{sense}_bos_token"] = f"<|{sense}_start|>"
        named[f"{sense}_eos_token"] = f"<|{sense}_end|>"
    files.write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "Qwen2Tokenizer",
            "processor_class": "Qwen3OmniMoeProcessor",
            "added_tokens_decoder": files.added_tokens(added, PLAIN_TOKENS),
            "add_prefix_space": False,
            "bos_token": None,
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
            "unk_token": None,
            "extra_special_tokens": named,
            "model_max_length": 131072,
        },
    )
    return words | added


def _media_tokens(ids):
    return {
        "position_id_per_seconds": 13,
        "seconds_per_chunk": 2,
        **{f"{kind}_token_id": ids[f"<|{kind}_pad|>"] for kind in ("image", "video", "audio")},
        **{
            f"{marker}_token_id": ids[f"<|{marker}|>"]
            for marker in ("vision_start", "vision_end", "audio_start", "audio_end")
        },
    }


def _decoder(size):
    """What the thinker's and the talker's language models have in common."""
    return {
        "max_position_embeddings": 65536,
        "head_dim": size(64, 128),
        "num_experts": size(4, 128),
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 1000000,
        "rope_scaling": {
            "rope_type": "default",
            "type": "default",
            "interleaved": True,
            "mrope_interleaved": True,
            "mrope_section": size([12, 10, 10], [24, 20, 20]),
        },
    }


def _thinker(size):
    hidden = size(64, 2048)
    return {
        "model_type": "qwen3_omni_moe_thinker",
        "text_config": _decoder(size)
        | {
            "model_type": "qwen3_omni_moe_text",
            "vocab_size": size(384, 152064),
            "num_hidden_layers": size(4, 48),
            "hidden_size": hidden,
            "intermediate_size": size(64, 768),
            "moe_intermediate_size": size(64, 768),
            "num_experts_per_tok": size(2, 8),
            "num_attention_heads": size(4, 32),
            "num_key_value_heads": size(2, 4),
        },
        "vision_config": {
            "model_type": "qwen3_omni_moe_vision_encoder",
            "depth": size(4, 27),
            "deepstack_visual_indexes": size([0, 1, 2], [8, 16, 24]),
            "hidden_size": size(32, 1152),
            "intermediate_size": size(64, 4304),
            "num_heads": size(2, 16),
            "out_hidden_size": hidden,
            "num_position_embeddings": size(64, 2304),
            "patch_size": 16,
            "spatial_merge_size": 2,
            "temporal_patch_size": 2,
        },
        "audio_config": {
            "model_type": "qwen3_omni_moe_audio_encoder",
            "encoder_layers": size(2, 32),
            "d_model": size(32, 1280),
            "encoder_ffn_dim": size(64, 5120),
            "encoder_attention_heads": size(2, 20),
            "downsample_hidden_size": size(8, 480),
            "output_dim": hidden,
            "num_mel_bins": 128,
            "n_window": 50,
            "n_window_infer": 800,
        },
    }


def _talker(size):
    hidden = size(32, 1024)
    groups = size(4, 16)
    return {
        "accept_hidden_layer": size(3, 24),
        "thinker_hidden_size": size(64, 2048),
        "num_code_groups": groups,
        "spatial_merge_size": 2,
        "codec_pad_id": 2148,
        "codec_bos_id": 2149,
        "codec_eos_token_id": 2150,
        "codec_nothink_id": 2155,
        "codec_think_bos_id": 2156,
        "codec_think_eos_id": 2157,
        "speaker_id": {"chelsie": 2301, "ethan": 2302, "aiden": 2303},
        "text_config": _decoder(size)
        | {
            "vocab_size": 3072,
            "num_hidden_layers": size(2, 20),
            "hidden_size": hidden,
            "intermediate_size": size(64, 2048),
            "moe_intermediate_size": size(32, 384),
            "shared_expert_intermediate_size": size(32, 768),
            "num_experts_per_tok": size(2, 6),
            "num_attention_heads": size(2, 16),
            "num_key_value_heads": size(1, 2),
        },
        "code_predictor_config": {
            "vocab_size": 2048,
            "num_code_groups": groups,
            "num_hidden_layers": size(1, 5),
            "hidden_size": hidden,
            "intermediate_size": size(64, 3072),
            "num_attention_heads": size(2, 16),
            "num_key_value_heads": size(1, 8),
            "head_dim": size(16, 128),
            "rope_theta": 1000000,
        },
    }


def _code2wav(size):
    return {
        "codebook_size": 2048,
        "num_quantizers": size(4, 16),
        "num_hidden_layers": size(1, 8),
        "hidden_size": size(32, 1024),
        "intermediate_size": size(64, 3072),
        "num_attention_heads": size(2, 16),
        "num_key_value_heads": size(2, 16),
        "decoder_dim": size(32, 1536),
        "sliding_window": 72,
        "upsample_rates": [8, 5, 4, 3],
        "upsampling_ratios": [2, 2],
        "rope_theta": 10000,
    }
