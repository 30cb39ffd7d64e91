"""Qwen's chat format, for a checkpoint that has no template."""

END_OF_TURN = "<|im_end|>"

TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{% for part in message.content %}
{% if part.type == 'text' %}{{ part.text }}
{%- elif part.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>
{%- elif part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>
{%- elif part.type == 'video' %}<|vision_start|><|video_pad|><|vision_end|>
{%- endif %}
{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant{{ '\\n' }}"""
