"""What the tiny LLaVAs share. Like llava-hf's, they have older tensor names and sparse configs."""

from tokenizers import AddedToken

from testbed.tiny.parts import files, weights

_MEDIA = """\
{%- for kind in KINDS %}
    {%- for part in turn.content if part.type == kind %}{{ '<' ~ kind ~ '>' ~ AFTER }}{% endfor %}
{%- endfor %}"""
_TEXTS = "turn.content | selectattr('type', 'equalto', 'text') | map(attribute='text')"


def _template(before, kinds, after_medium, text, end):
    """Like the real ones, it takes only lists of parts, and puts a turn's media first, by kind."""
    media = _MEDIA.replace("KINDS", repr(kinds)).replace("AFTER", repr(after_medium))
    turn = "{{- " + before + " }}" + media + "{{- " + text.replace("TEXTS", _TEXTS) + " }}"
    return "{%- for turn in messages %}" + turn + "{%- endfor %}{{- " + repr(end) + " }}"


def vicuna(*kinds):
    role = "'' if turn.role == 'system' else turn.role.upper() ~ ': '"
    return _template(role, kinds, "\n", "(TEXTS | join(' ')) ~ ' '", "ASSISTANT:")


def mistral():
    text = "(TEXTS | join) ~ (' [/INST]' if turn.role == 'user' else '</s> ')"
    return _template("'[INST] ' if turn.role == 'user' else ' '", ("image",), "\n", text, "")


def chatml(*kinds):
    role, text = "'<|im_start|>' ~ turn.role ~ ' '", "'\\n' ~ (TEXTS | join('\\n')) ~ '<|im_end|>'"
    return _template(role, kinds, "", text, "<|im_start|>assistant\n")


CLIP_TOWER = {"model_type": "clip_vision_model", "image_size": 336, "patch_size": 14}
CLIP_PROCESSOR = {
    "size": {"shortest_edge": 336},
    "crop_size": {"height": 336, "width": 336},
    "do_center_crop": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "resample": 3,
}
CLIP_ROWS = {
    "patch_size": 14,
    "num_additional_image_tokens": 1,
    "vision_feature_select_strategy": "default",
}
PINPOINTS = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]


def qwen_tokenizer(folder, *placeholders):
    from transformers import Qwen2Tokenizer

    controls = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", *placeholders)
    words, merges = files.vocabulary()
    files.write_vocabulary(folder, words, merges)
    tokenizer = Qwen2Tokenizer(vocab=words, merges=merges).backend_tokenizer
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in controls])
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = {token: tokenizer.token_to_id(token) for token in controls}
    config = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": files.added_tokens(ids),
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
    }
    files.write_json(folder / "tokenizer_config.json", config)
    return ids


def checkpoint(folder, seed, name, ids, *, template, text, vision, images, processor, **config):
    """`name` begins the names of transformers' classes for it."""
    import transformers

    model = getattr(transformers, f"{name}ForConditionalGeneration")
    small = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config |= {
        "architectures": [model.__name__],
        "model_type": model.config_class.model_type,
        "torch_dtype": "float32",
        "image_token_index": ids["<image>"],
        "text_config": small | {"vocab_size": 512, "hidden_size": 64, "num_key_value_heads": 1},
        "vision_config": small | {"hidden_size": 16} | vision,
    }
    config["text_config"] |= text
    if "<video>" in ids:
        config["video_token_index"] = ids["<video>"]
    named = {"processor_class": f"{name}Processor"}
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "preprocessor_config.json", named | images)
    files.write_json(folder / "processor_config.json", named | processor)
    files.write_json(folder / "chat_template.json", {"chat_template": template})

    tensors = weights.draw(weights.shapes(model, config), seed)
    tied = text.get("tie_word_embeddings")
    head = tensors["model.language_model.embed_tokens.weight" if tied else "lm_head.weight"]
    head[[*ids.values(), *range(max(ids.values()), len(head))]] = 0
    if tied:
        head /= 8  # or the logits would be far too sure of the last token
        del tensors["lm_head.weight"]
    weights.write_shards(folder, {_published(key): each for key, each in tensors.items()}, 2)


def _published(name):
    for new, old in (
        ("model.language_model.", "language_model.model."),
        ("lm_head.", "language_model.lm_head."),
        ("model.vision_tower.", "vision_tower.vision_model."),
    ):
        if name.startswith(new):
            return old + name.removeprefix(new)
    return name.removeprefix("model.")
