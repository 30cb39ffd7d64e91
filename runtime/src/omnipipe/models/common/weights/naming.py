"""Where a checkpoint keeps its language model. transformers has renamed tensors over the years."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Names:
    """The prefixes that a part may have: as published first, and before any that it begins with."""

    text: tuple[str, ...]
    head: tuple[str, ...] = ("lm_head",)

    def in_causal_model(self, name: str) -> str | None:
        """What a text-only checkpoint would call this tensor; None if it would not have it."""
        for prefixes, plain in ((self.head, "lm_head"), (self.text, "model")):
            for prefix in prefixes:
                if name.startswith(f"{prefix}."):
                    return plain + name.removeprefix(prefix)
        return None


LLAVA_STYLE = Names(
    text=(
        *("language_model.model", "language_model"),
        *("model.language_model.model", "model.language_model"),
    ),
    head=("language_model.lm_head", "lm_head"),
)
"""LLaVA's, and those of the many models that transformers derives from it."""

_LLAVA_PARTS = (
    *("language_model", "lm_head", "vision_tower"),
    *("multi_modal_projector", "vision_resampler", "image_newline"),
)
LLAVA_STYLE_PREFIXES = (*_LLAVA_PARTS, *(f"model.{part}" for part in _LLAVA_PARTS))


STACKS = (".experts.gate_up_proj", ".experts.down_proj")
"""How the names of tensors end that hold all of a layer's experts."""
