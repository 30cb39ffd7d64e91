"""What config.json says of a checkpoint's quantisation. This module needs no torch.

Which weights are quantised is not read here: the tensors themselves say that. A config's ignore
list names modules as the quantiser saw them, which is often not how they were saved.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from omnipipe.checkpoint import Checkpoint
from omnipipe.protocol.errors import unsupported_model

Layout = Literal["fp8", "awq", "gptq", "compressed-tensors", "nvfp4"]

_METHODS = ("fp8", "awq", "gptq", "compressed-tensors", "auto-round", "modelopt")
_MODELOPT = ("modelopt", "modelopt_fp8", "modelopt_fp4")
_MODELOPT_FILE = "hf_quant_config.json"
_FORMATS = ("float-quantized", "int-quantized", "naive-quantized", "pack-quantized")
_GROUP_KEYS = ("group_size", "q_group_size", "weight_block_size", "block_structure")
_SPEECH = ("talker_config", "code2wav_config")


@dataclass(frozen=True)
class Quantisation:
    method: str
    declared: Mapping[str, Any]
    """The `quantization_config` as it is written, or what ModelOpt's own file has instead."""

    @property
    def layout(self) -> Layout:
        """How the tensors are stored. AutoRound writes AWQ's layout or GPTQ's."""
        match self.method:
            case "auto-round":
                return "awq" if "awq" in self._packing else "gptq"
            case "modelopt":
                return "nvfp4" if self.declared["quant_algo"] == "NVFP4" else "fp8"
            case "fp8" | "awq" | "gptq" as layout:
                return layout
        return "compressed-tensors"

    @property
    def stores_zeros_less_one(self) -> bool:
        """As the first version of GPTQ's layout does."""
        if self.method == "auto-round":
            return "gptq" in self._packing and "gptqmodel" not in self._packing
        return self.layout == "gptq" and self._packing != "gptq_v2"

    @cached_property
    def group_sizes(self) -> frozenset[int]:
        """Each number of rows or columns that may share one scale."""
        found = (value for key, value in _entries(self.declared) if key in _GROUP_KEYS)
        sizes = (size for each in found for size in (each if isinstance(each, list) else [each]))
        return frozenset(size for size in sizes if isinstance(size, int) and size > 0)

    @cached_property
    def required_parts(self) -> frozenset[str]:
        """Tensors that only some checkpoints of this layout have, but this one must."""
        schemes, parts = self._weight_schemes, set()
        if self.declared.get("desc_act"):
            parts.add("g_idx")
        if schemes and not any(each.get("symmetric", True) for each in schemes):
            parts.add("weight_zero_point")
        if schemes and all(each.get("actorder") in ("group", "dynamic") for each in schemes):
            parts.add("weight_g_idx")
        return frozenset(parts)

    @property
    def unsupported(self) -> str:
        """What of it cannot be served, if anything."""
        declared, entries = self.declared, list(_entries(self.declared))
        if self.method not in _METHODS:
            return f"the method {self.method!r}"
        if self.method == "modelopt" and declared.get("quant_algo") not in ("FP8", "NVFP4"):
            algorithm = declared.get("quant_algo")
            return f"ModelOpt's {algorithm}" if algorithm else "ModelOpt but no quant_algo"
        for key, bits in entries:
            if key in ("bits", "w_bit", "num_bits") and bits not in (4, 8, 16):
                return f"{bits} bits"
        if self.method == "awq" and self._packing != "gemm":
            return f"AWQ's {self._packing} layout"
        if self.method == "gptq" and self._packing not in ("gptq", "gptq_v2"):
            return f"GPTQ's {self._packing} layout"
        if self.method == "auto-round" and not str(declared.get("data_type", "int")).startswith(
            "int"
        ):
            return f"the data type {declared['data_type']}"
        if self.method != "compressed-tensors":
            return ""
        for key, name in entries:
            if key == "format" and name not in (*_FORMATS, "dense", "mixed-precision", None):
                return f"the format {name}"
        return "transforms of its activations" if declared.get("transform_config") else ""

    def check_gpu_kernels(self) -> None:
        """Raises StartError if SGLang could not run these weights packed."""
        if self.layout == "gptq" and not self.declared.get("sym", True):
            raise unsupported_model(
                "SGLang has no GPU kernel for GPTQ's layout with sym: false; use a symmetric "
                "checkpoint, or AWQ"
            )

    @property
    def _packing(self) -> str:
        keys, default = {
            "awq": (("version", "format"), "gemm"),
            "gptq": (("checkpoint_format", "format"), "gptq"),
        }.get(self.method, (("packing_format", "backend"), "auto_round:auto_gptq"))
        return str(next(filter(None, map(self.declared.get, keys)), default)).lower()

    @property
    def _weight_schemes(self) -> list[Mapping[str, Any]]:
        entries = _entries(self.declared)
        return [value for key, value in entries if key == "weights" and isinstance(value, dict)]


def quantisation_of(checkpoint: Checkpoint, prefix: str = "") -> Quantisation | None:
    """Of the tensors under `prefix`, or by default of the language model.

    Raises StartError for a kind of quantisation that cannot be served.
    """
    config = checkpoint.json("config.json")
    own = f"{prefix.partition('.')[0]}_config"
    # The part's own section comes first, then the top level, and the talker's last.
    sections = sorted(config, key=lambda key: (key != own, key in _SPEECH))
    candidates = [
        *_declarations({own: config.get(own)}),
        *(config.get(key) for key in ("quantization_config", "compression_config")),
        *_declarations({key: config[key] for key in sections}),
    ]
    declared = next((each for each in candidates if each and isinstance(each, dict)), None)
    if declared is None and (checkpoint.folder / _MODELOPT_FILE).exists():
        declared = checkpoint.json(_MODELOPT_FILE) | {"quant_method": "modelopt"}
    if declared is None:
        return None
    declared = _normalise_modelopt_config(declared)
    method = str(declared.get("quant_method", "")).lower().replace("_", "-")
    quantisation = Quantisation(method, declared)
    if what := quantisation.unsupported:
        raise unsupported_model(
            f"{checkpoint.name} is quantised with {what}, which is not supported; use a checkpoint "
            "in FP8, in NVFP4 from ModelOpt, or in 4 or 8 bits from AWQ, GPTQ, AutoRound or "
            "compressed-tensors"
        )
    return quantisation


def _normalise_modelopt_config(declared: dict[str, Any]) -> dict[str, Any]:
    """ModelOpt's versions nest and name their settings differently. Others pass unchanged."""
    if isinstance(section := declared.get("quantization"), dict) and "quant_algo" in section:
        declared = section | {"quant_method": declared.get("quant_method", "modelopt")}
    if "quant_algo" in declared and str(declared.get("quant_method", "modelopt")) in _MODELOPT:
        group = {"group_size": 16} if declared["quant_algo"] == "NVFP4" else {}
        return group | declared | {"quant_method": "modelopt"}
    return declared


def _declarations(config: Mapping[str, Any]) -> Iterator[Any]:
    keys = ("quantization_config", "compression_config")
    return (value for key, value in _entries(config) if key in keys)


def _entries(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """At any depth, the shallowest first."""
    yield from section.items()
    for value in section.values():
        if isinstance(value, dict):
            yield from _entries(value)
