"""gemma-3-4b-it, shrunk in depth, width, vocabulary and sliding window."""

from testbed.tiny.parts import files, weights

NAMED_TOKENS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
CONTROL_TOKENS = ("<pad>", "<mask>", "<start_of_turn>", "<end_of_turn>", *NAMED_TOKENS.values())
HIDDEN = 32

# Like the real one, it wants alternating roles and reads only a system turn's first part.
TEMPLATE = """\
{{- bos_token }}
{%- set rules = messages[0].content if messages[0].role == 'system' else none %}
{%- for turn in messages[0 if rules is none else 1:] %}
    {%- if (turn.role == 'user') != (loop.index is odd) %}
        {{- raise_exception('Conversation roles must alternate') }}
    {%- endif %}
    {{- '<start_of_turn>' ~ turn.role.replace('assistant', 'model') ~ '\\n' }}
    {%- if loop.first and rules is not none %}
        {{- (rules if rules is string else rules[0].text) + '\\n\\n' }}
    {%- endif %}
    {%- for part in ([{'text': turn.content}] if turn.content is string else turn.content) %}
        {{- '<start_of_image>' if part.type == 'image' else part.text | trim }}
    {%- endfor %}
    {{- '<end_of_turn>\\n' }}
{%- endfor %}
{{- '<start_of_turn>model\\n' if add_generation_prompt else '' }}"""

PREPROCESSOR = {
    "processor_class": "Gemma3Processor",
    "image_processor_type": "Gemma3ImageProcessor",
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "resample": 2,
    "rescale_factor": 1 / 255,
    "size": {"height": 896, "width": 896},
    "do_pan_and_scan": None,
    "pan_and_scan_max_num_crops": None,
    "pan_and_scan_min_crop_size": None,
    "pan_and_scan_min_ratio_to_activate": None,
}

_PUBLISHED = {
    "model.language_model.": "language_model.model.",
    "model.vision_tower.": "vision_tower.vision_model.",
    "model.multi_modal_projector.": "multi_modal_projector.",
}


def write(folder, seed):
    from transformers import Gemma3ForConditionalGeneration

    ids = files.write_sentencepiece(
        folder,
        CONTROL_TOKENS,
        "never",
        plain=("\n", "\n\n", "\n\n\n", "▁▁"),
        bos="<bos>",
        eos="<eos>",
        pad_token="<pad>",
        processor_class="Gemma3Processor",
        extra_special_tokens=NAMED_TOKENS,
    )
    config = _config(ids)
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "generation_config.json", {"eos_token_id": config["eos_token_id"]})
    files.write_json(folder / "preprocessor_config.json", PREPROCESSOR)
    files.write_json(
        folder / "processor_config.json",
        {"processor_class": "Gemma3Processor", "image_seq_length": 256},
    )
    files.write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})

    shapes = weights.shapes(Gemma3ForConditionalGeneration, config)
    published = {
        new + name.removeprefix(old): shape
        for name, shape in shapes.items()
        for old, new in _PUBLISHED.items()
        if name.startswith(old)
    }
    tensors = weights.draw(published, seed)
    for name, tensor in tensors.items():
        if name.endswith("norm.weight") and "vision_tower" not in name:
            tensor -= 1  # Gemma's norms add it back
    # The embeddings are the head too, and the model scales them up.
    embeddings = tensors["language_model.model.embed_tokens.weight"]
    embeddings /= HIDDEN**0.5
    embeddings[[*ids.values(), *range(max(ids.values()), len(embeddings))]] *= 0.1
    weights.write_shards(folder, tensors, 2)


def _config(ids):
    return {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "torch_dtype": "float32",
        "boi_token_index": ids["<start_of_image>"],
        "eoi_token_index": ids["<end_of_image>"],
        "image_token_index": ids["<image_soft_token>"],
        "eos_token_id": [ids["<eos>"], ids["<end_of_turn>"]],
        "mm_tokens_per_image": 256,
        "text_config": {
            "model_type": "gemma3_text",
            "vocab_size": 512,
            "num_hidden_layers": 3,
            "hidden_size": HIDDEN,
            "intermediate_size": 64,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "query_pre_attn_scalar": 8,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            # Less than an image, so that one image shows a window that is misplaced.
            "sliding_window": 200,
            # Both kinds of layer come before the last, whose image rows nothing reads.
            "sliding_window_pattern": 2,
        },
        "vision_config": {
            "model_type": "siglip_vision_model",
            "image_size": 896,
            "patch_size": 14,
            "num_hidden_layers": 1,
            "hidden_size": 16,
            "intermediate_size": 32,
            "num_attention_heads": 1,
            "vision_use_head": False,
        },
    }
