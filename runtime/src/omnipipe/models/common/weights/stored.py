"""A checkpoint's tensors, grouped into weights: a quantised weight is stored as several."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from omnipipe.checkpoint import Checkpoint
from omnipipe.checkpoint.files import shards
from omnipipe.models.common.weights.dequantise import PARTS, dequantise
from omnipipe.models.common.weights.quantisation import quantisation_of
from omnipipe.protocol.errors import StartError, broken_model

# Scales of activations and of the KV cache, which apply only where those are quantised too.
_ACTIVATION_SCALES = ("input_scale", "input_zero_point", "activation_scale", "k_scale", "v_scale")
# Buffers that older versions of transformers saved.
_COMPUTED = ("rotary_emb.inv_freq", "position_ids")
_DTYPES = {
    "F32": torch.float32,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "I8": torch.int8,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E8M0": torch.float8_e8m0fnu,
}


class Header(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


@dataclass
class StoredWeight:
    name: str
    """The name that it has when it is not quantised."""
    parts: dict[str, str] = field(default_factory=dict)
    """Its tensors' names, by their role, such as `weight` or `weight_scale`."""

    @property
    def quantised(self) -> bool:
        return self.parts.keys() != {"weight"}


class StoredWeights:
    """Making it reads only the files' headers. `prefix` chooses among quantisation configs."""

    def __init__(self, checkpoint: Checkpoint, prefix: str = "") -> None:
        self.quantisation = quantisation_of(checkpoint, prefix)
        self.headers: dict[str, Header] = {}
        self.weights: dict[str, StoredWeight] = {}
        """In the order of the files."""
        self._folder = checkpoint.folder
        self._shards: dict[str, str] = {}
        self._open: Callable[[str], Any] = lru_cache(2)(
            lambda shard: safe_open(checkpoint.folder / shard, "pt")
        )
        self._checked: set[object] = set()
        for shard in shards(checkpoint.folder):
            try:
                self._list(shard, self._open(shard))
            except (OSError, SafetensorError) as error:
                raise broken_model(f"cannot read {checkpoint.folder / shard}: {error}") from None

    def weight_of(self, tensor_name: str) -> StoredWeight:
        return self.weights[self._split(tensor_name)[0]]

    def tensor(self, name: str) -> Tensor:
        tensor: Tensor = self._open(self._shards[name]).get_tensor(name)
        return tensor

    def read(self, weight: StoredWeight, shape: tuple[int, ...]) -> Tensor:
        """Dequantised if need be. Packed numbers do not show their `shape`."""
        if not weight.quantised:
            return self.tensor(weight.name)
        parts = {role: self.tensor(name) for role, name in weight.parts.items()}
        return self._dequantised(weight, parts, shape)

    def check_quantised(self, weight: StoredWeight, shape: tuple[int, ...]) -> None:
        """Raises what `read` would, without reading."""
        headers = {role: self.headers[name] for role, name in weight.parts.items()}
        if (kind := (shape, frozenset(headers.items()))) not in self._checked:
            parts = {
                role: torch.empty(size, dtype=_DTYPES.get(dtype, torch.uint8), device="meta")
                for role, (dtype, size) in headers.items()
            }
            self._dequantised(weight, parts, shape)
            self._checked.add(kind)

    def is_spare(self, name: str) -> bool:
        """Whether a model that has no use for this tensor is still the checkpoint's model."""
        owner, _, last = name.rpartition(".")
        if name.endswith(_COMPUTED) or (self.quantisation and last in _ACTIVATION_SCALES):
            return True
        # AutoGPTQ gives each layer a bias, of zeros if it had none.
        return last == "bias" and f"{owner}.qweight" in self.headers and not self.tensor(name).any()

    def broken(self, why: str) -> StartError:
        return broken_model(f"the weights in {self._folder} {why}")

    def lacking(self, name: str, why: str) -> StartError:
        """The error for a weight that is not there, unless it is there in a packed form."""
        packed = (name.removesuffix("weight") + part for part in ("qweight", "weight_packed"))
        found = [each for each in packed if each in self.headers]
        return self.unused(found) if found else self.broken(why)

    def unused(self, names: list[str]) -> StartError:
        why = f"have tensors that nothing uses, such as {names[0]}"
        if not self.quantisation and any(name.rpartition(".")[2] in PARTS for name in names):
            return self.broken(f"{why}; config.json has no quantization_config")
        return self.broken(f"{why}; check that config.json is this model's")

    def _list(self, shard: str, file: Any) -> None:
        for name in file.offset_keys():
            tensor = file.get_slice(name)
            self.headers[name] = Header(tensor.get_dtype(), tuple(tensor.get_shape()))
            self._shards[name] = shard
            plain, role = self._split(name)
            self.weights.setdefault(plain, StoredWeight(plain)).parts[role] = name

    def _split(self, name: str) -> tuple[str, str]:
        owner, _, last = name.rpartition(".")
        if self.quantisation and last in PARTS:
            return f"{owner}.weight", last
        if self.quantisation and last.endswith("_proj_scale_inv"):  # of stacked experts
            return name.removesuffix("_scale_inv"), "weight_scale_inv"
        return name, "weight"

    def _dequantised(
        self, weight: StoredWeight, parts: Mapping[str, Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        assert self.quantisation
        try:
            return dequantise(parts, shape, self.quantisation)
        except (ValueError, IndexError) as error:
            why = f"do not have {weight.name} as {self.quantisation.method} stores it: {error}"
            raise self.broken(why) from None
