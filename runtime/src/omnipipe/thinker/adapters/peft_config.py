"""An adapter's adapter_config.json: whether it is plain LoRA, and each matrix's rank and scale."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, TypeVar

import msgspec
import regex
from msgspec import Meta, Struct

from omnipipe.thinker.errors import AdapterError

T = TypeVar("T")
Rank = Annotated[int, Meta(ge=1)]

# Settings that mattered only in training, or whose whole effect shows in the adapter's tensors.
# Any other that is switched on is refused, so that a feature of a later PEFT is never ignored.
_HARMLESS = {
    *("auto_mapping", "inference_mode", "peft_version", "revision", "runtime_config", "task_type"),
    *("bias", "exclude_modules", "layers_pattern", "layers_to_transform", "lora_bias"),
    *("modules_to_save", "target_modules", "target_parameters", "trainable_token_indices"),
    *("ensure_weight_tying", "eva_config", "fan_in_fan_out", "lora_dropout", "qalora_group_size"),
    *("megatron_config", "megatron_core"),
    # These describe an initialisation, which `init_lora_weights` turns on.
    *("astra_config", "corda_config", "loftq_config", "lora_ga_config"),
    # Of ms-swift, for its optimiser.
    *("lora_dtype", "lorap_emb_lr", "lorap_lr_ratio"),
}
_LEAVE_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")
_MATCH_SECONDS = 1.0


class PeftConfig(Struct, frozen=True):
    """The defaults are PEFT's."""

    peft_type: str
    r: Rank = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    rank_pattern: dict[str, Rank] | None = None
    alpha_pattern: dict[str, float] | None = None
    init_lora_weights: bool | str = True
    base_model_name_or_path: str | None = None

    def rank(self, module: str) -> int:
        return _matching(self.rank_pattern, module, self.r)

    def scale(self, module: str) -> float:
        alpha, rank = _matching(self.alpha_pattern, module, self.lora_alpha), self.rank(module)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def parse(content: bytes) -> PeftConfig:
    try:
        given = json.loads(content)
        config = msgspec.convert(given, PeftConfig)
        for pattern in (*(config.rank_pattern or ()), *(config.alpha_pattern or ())):
            _compiled(pattern)
    except (ValueError, regex.error) as error:
        raise AdapterError("Broken", f"its adapter_config.json is not usable: {error}") from None
    if config.peft_type.upper() != "LORA":
        raise AdapterError("Unsupported", f"it is of the type {config.peft_type}, not LORA")
    if config.init_lora_weights not in _LEAVE_THE_BASE:
        raise AdapterError(
            "Unsupported",
            f"its initialisation, {config.init_lora_weights}, is one that may alter the base "
            "model; convert it to plain LoRA, or merge it and serve the result as a model",
        )
    known = {*_HARMLESS, *PeftConfig.__struct_fields__}
    if features := sorted(name for name, value in given.items() if value and name not in known):
        raise AdapterError(
            "Unsupported",
            f"it sets {features[0]}, which is not plain LoRA; merge it and serve the result as "
            "a model",
        )
    return config


def _matching(patterns: Mapping[str, T] | None, module: str, default: T) -> T:
    """As in PEFT, the first pattern that matches whole parts at the end of the name holds."""
    for pattern, value in (patterns or {}).items():
        try:
            # A match in `re` could hold the GIL for ever, and with it every request.
            if _compiled(pattern).fullmatch(module, concurrent=True, timeout=_MATCH_SECONDS):
                return value
        except TimeoutError:
            why = f"the pattern {pattern[:128]!r} in its adapter_config.json is too slow to match"
            raise AdapterError("Broken", why) from None
    return default


@lru_cache(4096)  # a config may have a pattern for each matrix
def _compiled(pattern: str) -> regex.Pattern:
    return regex.compile(rf"(?:.*\.)?(?:{pattern})")
