"""config.json as SGLang reads it. The makers' class is code in the checkpoint, and is not run."""

from typing import Any

from transformers import AutoConfig, PreTrainedConfig, Qwen3VLTextConfig, Qwen3VLVisionConfig


class Config(PreTrainedConfig):  # type: ignore[misc]
    model_type = "moss_vl"

    def __init__(self, text_config: Any = None, vision_config: Any = None, **settings: Any) -> None:
        self.text_config = Qwen3VLTextConfig(**_untyped(text_config))
        # SGLang's layers read it where transformers 4 had it, and would fall back on a million.
        self.text_config.rope_theta = self.text_config.rope_parameters["rope_theta"]
        self.vision_config = Qwen3VLVisionConfig(**_untyped(vision_config))
        super().__init__(**settings)


def register() -> None:
    AutoConfig.register(Config.model_type, Config, exist_ok=True)


def _untyped(section: dict[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (section or {}).items() if name != "model_type"}
