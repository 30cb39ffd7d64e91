"""What Gemma 4's tiny checkpoints share: the tokenizer, the chat template and the processors."""

import numpy as np

from testbed.tiny.parts import files, weights

NAMED_TOKENS = {
    "boi_token": "<|image>",
    "image_token": "<|image|>",
    "eoi_token": "<image|>",
    "boa_token": "<|audio>",
    "audio_token": "<|audio|>",
    "eoa_token": "<audio|>",
}
CONTROL_TOKENS = (
    *("<pad>", "<mask>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", '<|"|>'),
    *("<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"),
    *NAMED_TOKENS.values(),
    "<|video|>",
)
HIDDEN = 32
SLIDING, FULL = "sliding_attention", "full_attention"

TEXT = {
    "vocab_size": 512,
    "hidden_size": HIDDEN,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "final_logit_softcapping": 30.0,
    # Less than an image, so that one image shows a window that is misplaced.
    "sliding_window": 200,
}
LARGER_TEXT = TEXT | {
    "max_position_embeddings": 262_144,
    "num_hidden_layers": 3,
    # Both kinds of layer come before the last, whose image rows nothing reads.
    "layer_types": [SLIDING, FULL, FULL],
    "use_bidirectional_attention": "vision",
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
}
VISION = {
    "model_type": "gemma4_vision",
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
}

# It writes what the published ones do, their traps included: results are found by their calls' ids
# and dropped if they have no call, a call's own text comes after its results, and no turn is
# opened for the answer after a result. Only a tool's declaration is simpler.
TEMPLATE = """\
{%- macro written(value) -%}
    {%- if value is string -%}<|"|>{{ value }}<|"|>
    {%- elif value is mapping -%}
        {{ '{' }}{% for key, item in value | dictsort %}
            {{- key }}:{{ written(item) }}{{ '' if loop.last else ',' }}
        {%- endfor %}{{ '}' }}
    {%- elif value is sequence -%}
        [{% for item in value %}{{ written(item) }}{{ '' if loop.last else ',' }}{% endfor %}]
    {%- else -%}{{ value | tojson }}
    {%- endif -%}
{%- endmacro -%}
{%- macro shown(content, kinds=('text', 'image', 'video', 'audio')) -%}
    {%- for part in ([{'type': 'text', 'text': content}] if content is string else content) -%}
        {%- if part.type in kinds -%}
            {{ part.text | trim if part.type == 'text' else '<|' ~ part.type ~ '|>' }}
        {%- endif -%}
    {%- endfor -%}
{%- endmacro -%}
{%- set rules = messages[0].content if messages[0].role == 'system' else none -%}
{%- set turns = messages[0 if rules is none else 1:] -%}
{{ bos_token }}
{%- if enable_thinking or tools or rules is not none -%}
    {{ '<|turn>system\\n' ~ ('<|think|>\\n' if enable_thinking else '') ~ shown(rules or '') }}
    {%- for tool in tools or () -%}
        <|tool>declaration:{{ tool.function.name }}{{ written(tool.function) }}<tool|>
    {%- endfor -%}
    {{ '<turn|>\\n' }}
{%- endif -%}
{%- set last = namespace(role=none, result=false) -%}
{%- for turn in turns -%}{%- if turn.role != 'tool' -%}
    {%- set later = turns[loop.index:] -%}
    {%- set next_roles = later | map(attribute='role') | reject('eq', 'tool') | list -%}
    {%- if not turn.role == last.role == 'assistant' -%}
        {{ '<|turn>' ~ turn.role.replace('assistant', 'model') ~ '\\n' }}
    {%- endif -%}
    {%- set last.role, last.result = turn.role, false -%}
    {%- if turn.reasoning_content and 'user' not in next_roles -%}
        {{ '<|channel>thought\\n' ~ turn.reasoning_content ~ '\\n<channel|>' }}
    {%- endif -%}
    {%- for call in turn.tool_calls or () -%}
        {%- if call.function.arguments is not mapping -%}
            {{ raise_exception('arguments must be a mapping') }}
        {%- endif -%}
        <|tool_call>call:{{ call.function.name }}{{ written(call.function.arguments) }}<tool_call|>
    {%- endfor -%}
    {%- for result in (later if turn.tool_calls else ()) -%}
        {%- if result.role != 'tool' %}{% break %}{% endif -%}
        {%- set called = namespace(name='unknown') -%}
        {%- for call in turn.tool_calls if call.get('id') == result.get('tool_call_id') -%}
            {%- set called.name = call.function.name -%}
        {%- endfor -%}
        <|tool_response>response:{{ called.name }}
        {{- written({'value': shown(result.content, ['text'])}) }}<tool_response|>
        {{- shown(result.content, ['image', 'video', 'audio']) }}
        {%- set last.result = true -%}
    {%- endfor -%}
    {%- set said = shown(turn.content) -%}
    {{ said }}
    {%- if turn.tool_calls and not last.result -%}<|tool_response>
    {%- elif [turn.role] == next_roles[:1] == ['assistant'] -%}
    {%- elif said or next_roles or not last.result -%}{{ '<turn|>\\n' }}
    {%- endif -%}
{%- endif -%}{%- endfor -%}
{%- if add_generation_prompt and last.result -%}
    {{ '<|channel>thought\\n' if enable_thinking else '' }}
{%- elif add_generation_prompt and not turns[-1:] | selectattr('tool_calls') | list -%}
    {{ '<|turn>model\\n' ~ ('' if enable_thinking else UNREASONED) }}
{%- endif -%}"""


def write_configs(folder, name, config, extractor):
    """`name` begins the names of its classes. Returns the whole config, and the control tokens."""
    ids = files.write_sentencepiece(
        folder,
        CONTROL_TOKENS,
        "never",
        plain=("\n", "\n\n", "\n\n\n", "▁▁"),
        bos="<bos>",
        eos="<eos>",
        pad_token="<pad>",
        processor_class=f"{name}Processor",
        extra_special_tokens=["<|video|>"],
        **NAMED_TOKENS,
    )
    ends = [ids[token] for token in ("<eos>", "<turn|>", "<|tool_response>")]
    config = config | {f"{k}_token_id": ids[f"<|{k}|>"] for k in ("image", "video", "audio")}
    config |= {"architectures": [f"{name}ForConditionalGeneration"], "dtype": "float32"}
    config["text_config"] = config["text_config"] | {"pad_token_id": ids["<pad>"]}
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "generation_config.json", {"eos_token_id": ends})
    files.write_json(
        folder / "processor_config.json",
        {
            "processor_class": f"{name}Processor",
            "image_processor": {"image_processor_type": f"{name}ImageProcessor"},
            "video_processor": {"video_processor_type": f"{name}VideoProcessor", "num_frames": 32},
            "feature_extractor": {"feature_extractor_type": f"{name}AudioFeatureExtractor"}
            | extractor,
        },
    )
    # Told not to think, the larger sizes begin with empty reasoning.
    larger = "use_bidirectional_attention" in config["text_config"]
    unreasoned = "'<|channel>thought\\n<channel|>'" if larger else "''"
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("UNREASONED", unreasoned))
    return config, ids


def draw(shapes, ids, seed):
    """Clipping bounds bind and scales differ from 1, so that one that is not loaded shows."""
    tensors = weights.draw({n: s for n, s in shapes.items() if n != "lm_head.weight"}, seed)
    for name, tensor in tensors.items():
        if name.endswith(("put_min", "put_max")):
            tensors[name] = np.array((1.5 + 0.1 * tensor) * (-1) ** name.endswith("min"), "f4")
        elif name.endswith(("layer_scalar", "std_scale", "router.scale", "per_expert_scale")):
            tensor += 0.9
        elif name.endswith("q_norm.weight"):  # nothing else scales the attention's scores
            tensor *= 0.3
        elif name.endswith(("position_embedding_table", "pos_embedding")):
            tensor *= 0.5 / tensor.std()
        elif name.endswith("per_layer.weight"):
            tensor *= 0.3
    # The embeddings are the head too, and the model scales them up.
    embeddings = tensors["model.language_model.embed_tokens.weight"]
    embeddings /= HIDDEN**0.5
    embeddings[[*ids.values(), *range(max(ids.values()), len(embeddings))]] *= 0.1
    return tensors
