"""Qwen3.5-4B, shrunk in depth, width and vocabulary. Its head is its embeddings."""

from testbed.tiny import qwen3_omni, qwen3_vl
from testbed.tiny.parts import files, weights

# As the published one does, it takes arguments only as a mapping, a system turn only at the start,
# and no conversation without a user; and it drops the reasoning of turns before the last question.
TEMPLATE = """\
{%- set media = {'image': '<|image_pad|>', 'video': '<|video_pad|>'} %}
{%- macro said(turn) %}
    {%- for part in ([{'text': turn.content}] if turn.content is string else turn.content) %}
        {%- if part.type in media and turn.role == 'system' %}
            {{- raise_exception('A system turn cannot have media.') }}
        {%- endif %}
        {{- '<|vision_start|>%s<|vision_end|>' % media[part.type] if part.type in media
            else part.text }}
    {%- endfor %}
{%- endmacro %}
{%- set roles = messages | map(attribute='role') | list %}
{%- if 'user' not in roles or 'system' in roles[1:] %}
    {{- raise_exception('A user must speak, and the system only first.') }}
{%- endif %}
{%- set briefing = [said(messages[0]) | trim] if roles[0] == 'system' else [] %}
{%- if tools %}
    {%- set briefing = ['Tools:\\n' ~ tools | map('tojson') | join('\\n')] + briefing %}
{%- endif %}
{{- '<|im_start|>system\\n%s<|im_end|>\\n' % briefing | join('\\n\\n') if briefing else '' }}
{%- for turn in messages %}
    {%- set words, before = said(turn) | trim, roles[loop.index0 - 1] %}
    {%- if turn.role == 'user' %}
        {{- '<|im_start|>user\\n%s<|im_end|>\\n' % words }}
    {%- elif turn.role == 'tool' %}
        {{- '' if before == 'tool' else '<|im_start|>user' }}
        {{- '\\n<tool_response>\\n%s\\n</tool_response>' % words }}
        {{- '' if roles[loop.index] == 'tool' else '<|im_end|>\\n' }}
    {%- elif turn.role == 'assistant' %}
        {{- '<|im_start|>assistant\\n' }}
        {%- if 'user' not in roles[loop.index:] %}
            {{- '<think>\\n%s\\n</think>\\n\\n' % turn.reasoning_content | default('') | trim }}
        {%- endif %}
        {{- words ~ ('\\n\\n' if words and turn.tool_calls else '') }}
        {%- for call in turn.tool_calls | default([]) | map(attribute='function') %}
            {{- '<tool_call>\\n<function=%s>\\n' % call.name }}
            {%- for name, value in call.arguments | items %}
                {%- set nested = value is iterable and value is not string %}
                {{- '<parameter=%s>\\n%s\\n' % (name, value | tojson if nested else value) }}
                {{- '</parameter>\\n' }}
            {%- endfor %}
            {{- '</function>\\n</tool_call>' ~ ('' if loop.last else '\\n') }}
        {%- endfor %}
        {{- '<|im_end|>\\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n<think>\\n' }}
    {{- '\\n</think>\\n\\n' if enable_thinking is false else '' }}
{%- endif %}"""


def write(folder, seed):
    from transformers import Qwen3_5ForConditionalGeneration

    config = write_configs(folder, "qwen3_5", "Qwen3_5", tied=True, intermediate_size=96)
    tensors = drawn(weights.shapes(Qwen3_5ForConditionalGeneration, config), seed)
    del tensors["lm_head.weight"]
    # At their full size, the embeddings would make every token predict itself.
    embeddings = tensors["model.language_model.embed_tokens.weight"]
    embeddings /= 8
    embeddings[config["text_config"]["eos_token_id"] :] /= 16
    weights.write_file(folder / "model.safetensors", tensors)


def drawn(shapes, seed):
    """With a tensor of the head for speculative decoding, which published checkpoints have."""
    tensors = weights.draw(shapes | {"mtp.fc.weight": (64, 128)}, seed)
    for name, tensor in tensors.items():
        if name.endswith("dt_bias"):
            tensor -= 5  # or the state would forget a picture within a few tokens
        elif name.endswith("norm.weight") and "visual" not in name and "linear_attn" not in name:
            tensor -= 1  # these norms add one to their weight
    return tensors


def write_configs(folder, model_type, architecture, tied, interval=4, **text):
    """Every file but the weights. Each `interval`th layer has full attention."""
    ids = _write_tokenizer(folder)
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
            "eos_token_id": ids["<|endoftext|>"],
            "max_position_embeddings": 262144,
            "num_hidden_layers": 4,
            "full_attention_interval": interval,
            "layer_types": [
                f"{'linear' if n % interval else 'full'}_attention" for n in range(1, 5)
            ],
            "hidden_size": 64,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 128,
            "attn_output_gate": True,
            "linear_conv_kernel_dim": 4,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "mamba_ssm_dtype": "float32",
            "mtp_num_hidden_layers": 1,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-6,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10000000,
                "partial_rotary_factor": 0.25,
                "mrope_interleaved": True,
                "mrope_section": [6, 5, 5],
            },
            **text,
        },
        "vision_config": {
            "model_type": model_type,
            "depth": 2,
            "deepstack_visual_indexes": [],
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
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "preprocessor_config.json", qwen3_vl.IMAGES)
    files.write_json(folder / "video_preprocessor_config.json", qwen3_vl.VIDEOS)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return config


def _write_tokenizer(folder):
    from transformers import AddedToken, Qwen3_5Tokenizer

    words, merges = files.vocabulary()
    tokenizer = Qwen3_5Tokenizer(words, merges, unk_token=None, eos_token=None, pad_token=None)
    tokens, plain = qwen3_vl.ADDED_TOKENS, qwen3_omni.PLAIN_TOKENS
    backend = tokenizer.backend_tokenizer
    backend.add_tokens([AddedToken(t, normalized=False, special=t not in plain) for t in tokens])
    backend.save(str(folder / "tokenizer.json"))
    ids = {token: backend.token_to_id(token) for token in tokens}
    config = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": files.added_tokens(ids, plain),
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "unk_token": None,
    }
    files.write_json(folder / "tokenizer_config.json", config)
    return ids
