"""What SGLang is told of a checkpoint's quantisation."""

from typing import Any

from sglang.srt.configs.model_config import ModelConfig

from omnipipe.models.common.weights.quantisation import Quantisation

_parse_config = ModelConfig._parse_quant_hf_config


def quantization_config(quantisation: Quantisation) -> dict[str, object]:
    """For SGLang, which reads only a top-level one. `WeightLoader` does the ignore lists' job."""
    declared: dict[str, Any] = {**quantisation.declared, "quant_method": quantisation.method}
    for key in ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules"):
        declared.pop(key, None)
    if len(groups := declared.get("config_groups", {})) == 1:
        declared["config_groups"] = {n: g | {"targets": ["Linear"]} for n, g in groups.items()}
    return declared


def ignore_modelopt_file() -> None:
    """SGLang would turn to hf_quant_config.json when it is told that weights come dequantised."""
    ModelConfig._parse_quant_hf_config = lambda self: (
        _parse_config(self) if getattr(self.hf_config, "quantization_config", None) else None
    )
