"""How each of LLaVA's text models is spoken to, where a checkpoint does not say."""

from typing import NamedTuple


class Dialect(NamedTuple):
    template: str
    end_of_turn: str
    between_frames: str = "\n"
    """What llava-hf's templates for it write between two images."""


def _turns(before: str, after: str, end: str) -> str:
    """A template in which a turn's media come first, each on a line, as they did in training."""
    media = "{{ '<' ~ part.type ~ '>\\n' }}"
    return (
        "{% for turn in messages %}{% set role = turn.role %}{{ " + before + " }}"
        "{% for part in turn.content if part.type != 'text' %}" + media + "{% endfor %}"
        "{% for part in turn.content if part.type == 'text' %}{{ part.text }}{% endfor %}"
        "{{ " + after + " }}{% endfor %}{{ " + end + " }}"
    )


DIALECTS = {
    "llama": Dialect(
        _turns("'' if role == 'system' else role | upper ~ ': '", "' '", "'ASSISTANT:'"), "</s>"
    ),
    "mistral": Dialect(
        _turns(
            "{'user': '[INST] ', 'assistant': ' '}.get(role, '')",
            "{'user': ' [/INST]', 'assistant': '</s> '}.get(role, '\\n\\n')",
            "''",
        ),
        "</s>",
    ),
    "qwen2": Dialect(
        _turns("'<|im_start|>' ~ role ~ '\\n'", "'<|im_end|>\\n'", "'<|im_start|>assistant\\n'"),
        "<|im_end|>",
        between_frames="",
    ),
}
