"""SmolVLM2-256M-Video-Instruct, shrunk in depth, width and vocabulary."""

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from testbed.tiny.parts import files, weights

NAMED_TOKENS = {
    "end_of_utterance_token": "<end_of_utterance>",
    "fake_image_token": "<fake_token_around_image>",
    "global_image_token": "<global-img>",
    "image_token": "<image>",
}
CONTROL_TOKENS = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)),
    *NAMED_TOKENS.values(),
)

# Like the real one, it has no place for a video.
TEMPLATE = """\
{{- bos_token }}
{%- for turn in messages %}
    {{- turn.role.capitalize() ~ (':' if turn.content[0].type == 'image' else ': ') }}
    {%- for part in turn.content %}
        {{- {'text': part.text, 'image': '<image>'}.get(part.type, '') }}
    {%- endfor %}
    {{- '<end_of_utterance>\\n' }}
{%- endfor %}
{{- 'Assistant:' if add_generation_prompt else '' }}"""

PREPROCESSOR = {
    "processor_class": "SmolVLMProcessor",
    "image_processor_type": "SmolVLMImageProcessor",
    "do_image_splitting": True,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "max_image_size": {"longest_edge": 512},
    "size": {"longest_edge": 2048},
    "resample": 1,
    "rescale_factor": 1 / 255,
    "video_sampling": {"fps": 1, "max_frames": 64, "video_size": {"longest_edge": 512}},
}


def write(folder, seed):
    from transformers import SmolVLMForConditionalGeneration

    ids = _write_tokenizer(folder)
    config = _config(ids)
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "generation_config.json", {"eos_token_id": ids["<end_of_utterance>"]})
    files.write_json(folder / "preprocessor_config.json", PREPROCESSOR)
    files.write_json(
        folder / "processor_config.json",
        {"processor_class": "SmolVLMProcessor", "image_seq_len": 64},
    )
    files.write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    tensors = weights.draw(weights.shapes(SmolVLMForConditionalGeneration, config), seed)
    tensors["lm_head.weight"][min(ids.values()) :] = 0
    weights.write_file(folder / "model.safetensors", tensors)


def _write_tokenizer(folder):
    words, merges = files.vocabulary()
    files.write_vocabulary(folder, words, merges)
    tokenizer = Tokenizer(models.BPE(words, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in CONTROL_TOKENS])
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = {token: tokenizer.token_to_id(token) for token in CONTROL_TOKENS}
    files.write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "GPT2Tokenizer",
            "processor_class": "SmolVLMProcessor",
            "added_tokens_decoder": files.added_tokens(ids),
            "bos_token": "<|im_start|>",
            "eos_token": "<end_of_utterance>",
            "pad_token": "<|im_end|>",
            "unk_token": "<|endoftext|>",
            "extra_special_tokens": NAMED_TOKENS,
            "model_max_length": 8192,
        },
    )
    return ids


def _config(ids):
    return {
        "architectures": ["SmolVLMForConditionalGeneration"],
        "model_type": "smolvlm",
        "torch_dtype": "float32",
        "image_token_id": ids["<image>"],
        "pad_token_id": ids["<|im_end|>"],
        "scale_factor": 4,
        "tie_word_embeddings": False,
        "use_cache": False,
        "vocab_size": 384,
        "text_config": {
            "model_type": "llama",
            "vocab_size": 384,
            "max_position_embeddings": 8192,
            "num_hidden_layers": 2,
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "rms_norm_eps": 1e-5,
            "rope_theta": 100000,
            "pad_token_id": ids["<|im_end|>"],
        },
        "vision_config": {
            "model_type": "smolvlm_vision",
            "image_size": 512,
            "patch_size": 16,
            "num_hidden_layers": 1,
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_attention_heads": 2,
        },
    }
