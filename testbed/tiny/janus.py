"""deepseek-community/Janus-Pro-1B, shrunk in depth, width and vocabulary."""

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from testbed.tiny.parts import files, weights

BOS, EOS = (f"<\uff5c{end}\u2581of\u2581sentence\uff5c>" for end in ("begin", "end"))
NAMED_TOKENS = {
    "boi_token": "<begin_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_placeholder>",
}
CONTROL_TOKENS = (BOS, EOS, "<|User|>", "<|Assistant|>", *NAMED_TOKENS.values())

# Like the real one, it takes only lists of parts, and leaves BOS to the tokenizer.
TEMPLATE = """\
{%- for turn in messages %}
    {{- {'user': '<|User|>', 'assistant': '<|Assistant|>'}.get(turn.role, 'System') ~ ': ' }}
    {%- for part in turn.content %}
        {%- if part.type == 'image' %}
            {{- '\\n' * (not loop.first) ~ '<image_placeholder>' ~ '\\n' * (not loop.last) }}
        {%- elif part.type == 'text' %}
            {%- set left = part.text.lstrip() if loop.first else part.text %}
            {{- ' ' if not loop.first and loop.previtem.type == 'text' else '' }}
            {{- left.rstrip() if loop.last else left }}
        {%- endif %}
    {%- endfor %}
    {{- '\\n\\n' if turn.role == 'user' else eos_token }}
{%- endfor %}
{{- '<|Assistant|>:' if add_generation_prompt else '' }}"""

PREPROCESSOR = {
    "processor_class": "JanusProcessor",
    "image_processor_type": "JanusImageProcessor",
    "background_color": [127] * 3,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "min_size": 14,
    "resample": 3,
    "rescale_factor": 1 / 255,
    "size": {"height": 384, "width": 384},
}


def write(folder, seed):
    from transformers import JanusForConditionalGeneration

    ids = _write_tokenizer(folder)
    config = _config(ids)
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "generation_config.json", {"eos_token_id": ids[EOS]})
    files.write_json(folder / "preprocessor_config.json", PREPROCESSOR)
    files.write_json(
        folder / "processor_config.json",
        {"processor_class": "JanusProcessor", "use_default_system_prompt": True},
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tensors = weights.draw(weights.shapes(JanusForConditionalGeneration, config), seed)
    tensors["lm_head.weight"][min(ids.values()) :] = 0
    weights.write_file(folder / "model.safetensors", tensors)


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
            "tokenizer_class": "LlamaTokenizer",  # as published, though it is byte-level
            "processor_class": "JanusProcessor",
            "added_tokens_decoder": files.added_tokens(ids),
            "bos_token": BOS,
            "eos_token": EOS,
            "unk_token": None,
            "extra_special_tokens": NAMED_TOKENS,
        },
    )
    return ids


def _config(ids):
    """As published, it does not say that the head is untied."""
    return {
        "architectures": ["JanusForConditionalGeneration"],
        "model_type": "janus",
        "torch_dtype": "float32",
        "image_token_id": ids["<image_placeholder>"],
        "text_config": {
            "model_type": "llama",
            "vocab_size": 384,
            "max_position_embeddings": 16384,
            "num_hidden_layers": 2,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 2,
            "bos_token_id": ids[BOS],
            "eos_token_id": ids[EOS],
        },
        "vision_config": {
            "model_type": "janus_vision_model",
            "num_hidden_layers": 1,
            "hidden_size": 16,
            "num_attention_heads": 1,
            "projection_dim": 64,
        },
        "vq_config": {
            "model_type": "janus_vqgan",
            "num_embeddings": 8,
            "latent_channels": 32,
            "base_channels": 32,
            "channel_multiplier": [1],
            "num_res_blocks": 1,
            "projection_dim": 64,
            "image_token_embed_dim": 8,
        },
    }
