"""Holding a checkpoint's headers to its config, for SGLang, which skips what it does not find."""

from collections.abc import Mapping
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from omnipipe.checkpoint import Checkpoint
from omnipipe.checkpoint.files import shards
from omnipipe.protocol.errors import StartError, StartFailure

Shapes = Mapping[str, tuple[int, ...]]

_UNQUANTISED = ("F32", "BF16", "F16")
_STACKED = (".experts.gate_up_proj", ".experts.down_proj")


class Header(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


def check(checkpoint: Checkpoint, needed: Shapes) -> None:
    """Raises MODEL_BROKEN unless every needed tensor is there. No weight is read."""
    headers, quantised = headers_of(checkpoint), _is_quantised(checkpoint)
    present = set(headers)
    if quantised:
        present |= {f"{name.rpartition('.')[0]}.weight" for name in headers if _is_packed(name)}
    if missing := [name for name in needed if name not in present]:
        raise _broken(checkpoint, _absence(missing, headers))
    if quantised:  # each method has types and shapes of its own
        return
    for name, shape in needed.items():
        dtype, found = headers[name]
        if dtype not in _UNQUANTISED:
            why = f"have {name} as {dtype}, but config.json has no quantization_config"
            raise _broken(checkpoint, why)
        if found != shape:
            why = f"have {name} in the shape {found}, but config.json calls for {shape}"
            raise _broken(checkpoint, why)


def headers_of(checkpoint: Checkpoint) -> dict[str, Header]:
    headers = {}
    for shard in shards(checkpoint.folder):
        path = checkpoint.folder / shard
        try:
            with safe_open(path, "pt") as tensors:
                for name in tensors.offset_keys():
                    tensor = tensors.get_slice(name)
                    headers[name] = Header(tensor.get_dtype(), tuple(tensor.get_shape()))
        except (OSError, SafetensorError) as error:
            raise StartError(StartFailure.MODEL_BROKEN, f"cannot read {path}: {error}") from None
    return headers


def _is_quantised(checkpoint: Checkpoint) -> bool:
    config = checkpoint.json("config.json")
    parts = [config, *(part for part in config.values() if isinstance(part, dict))]
    declared = any(p.get("quantization_config") or p.get("compression_config") for p in parts)
    return declared or (checkpoint.folder / "hf_quant_config.json").exists()


def _is_packed(name: str) -> bool:
    return name.endswith((".qweight", ".weight_packed"))


def _absence(missing: list[str], headers: Mapping[str, Header]) -> str:
    owner = missing[0].partition(".experts.")[0]
    stacked = [owner + end for end in _STACKED if owner + end in headers]
    if stacked and not missing[0].endswith(_STACKED):
        return (
            f"have their experts stacked, as in {stacked[0]}, which SGLang would skip; save each "
            "expert's tensors apart, or pass --engine=transformers"
        )
    return f"lack {len(missing)} tensors that the language model needs, such as {missing[0]}"


def _broken(checkpoint: Checkpoint, why: str) -> StartError:
    return StartError(StartFailure.MODEL_BROKEN, f"the weights in {checkpoint.folder} {why}")
