"""The bytes of a language model's weights on each GPU, quantised or not."""

import fnmatch
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from omnipipe.checkpoint.folder import convert
from omnipipe.models.common.footprint.decoder import DecoderFootprint
from omnipipe.protocol.errors import broken_model

_ANY_LINEAR = "Linear"


@dataclass(frozen=True)
class Format:
    """How a matrix is stored: its values, and a scale and perhaps a zero point for each block."""

    bits: int
    block: tuple[int, int]
    """The outputs and inputs that share a scale; 0 for all of them."""
    block_bytes: float

    def nbytes(self, shape: tuple[int, ...]) -> float:
        sides = zip(shape, self.block, strict=True)
        blocks = math.prod(-(-side // (size or side)) for side, size in sides)
        return math.prod(shape) * self.bits / 8 + blocks * self.block_bytes


def integers(bits: int, group: int | None, *, zero_points: bool = True) -> Format:
    return Format(bits, (1, max(group or 0, 0)), 2 + zero_points * bits / 8)


def floats(block: tuple[int, int] | None) -> Format:
    return Format(8, block or (1, 0), 4)


@dataclass(frozen=True)
class Packing:
    """Which of a checkpoint's linear layers are quantised, and how."""

    formats: Mapping[str, Format | None]
    """By a module's name or a part of it, `re:PATTERN`, or `Linear`. The first match holds."""

    def format_of(self, names: list[str]) -> Format | None:
        """`names` are all those that one module may have."""
        for pattern, found in self.formats.items():
            if any(_matches(pattern, name) for name in names):
                return found
        return None

    def __str__(self) -> str:
        return "/".join(sorted({str(each.bits) for each in self.formats.values() if each})) + "-bit"


FP8 = Packing({_ANY_LINEAR: floats((128, 128))})
INT4 = Packing({_ANY_LINEAR: integers(4, 128)})
_NVFP4 = Format(4, (1, 16), 1)


class _Scheme(Struct, frozen=True):
    num_bits: int = 8
    type: str = "int"
    symmetric: bool = True
    group_size: int | None = None
    block_structure: tuple[int, int] | None = None

    @property
    def format(self) -> Format:
        if self.type == "float":
            return floats(self.block_structure)
        return integers(self.num_bits, self.group_size, zero_points=not self.symmetric)


class _Group(Struct, frozen=True):
    targets: tuple[str, ...] = (_ANY_LINEAR,)
    weights: _Scheme | None = None

    @property
    def format(self) -> Format | None:
        return self.weights.format if self.weights else None


class _Override(Struct, frozen=True):
    bits: int | None = None
    group_size: int | None = None


class _Declared(Struct, frozen=True):
    """The fields of every method's `quantization_config`."""

    quant_method: str = ""
    bits: int = 4
    group_size: int | None = 128
    weight_block_size: tuple[int, int] | None = None
    config_groups: dict[str, _Group] | None = None
    ignore: tuple[str, ...] | None = None
    ignored_layers: tuple[str, ...] | None = None
    modules_to_not_convert: tuple[str, ...] | None = None
    dynamic: dict[str, _Override] | None = None
    """GPTQ's patterns: `-:` leaves modules out, and `+:` overrides their format."""
    extra_config: dict[str, _Override] | None = None
    """AutoRound's overrides, by name."""
    quant_algo: str | None = None
    exclude_modules: tuple[str, ...] | None = None
    """ModelOpt's name for `ignore`. In either, it writes shell patterns."""

    def formats(self) -> Iterator[tuple[str, Format | None]]:
        if self.quant_method == "modelopt":
            for glob in self.ignore or self.exclude_modules or ():
                yield f"re:{fnmatch.translate(glob)}" if "*" in glob else glob, None
            yield _ANY_LINEAR, _NVFP4 if self.quant_algo == "NVFP4" else Format(8, (0, 0), 4)
            return
        for names in (self.ignore, self.ignored_layers, self.modules_to_not_convert):
            yield from ((name, None) for name in names or ())
        for pattern, override in (self.dynamic or {}).items():
            regex = "re:" + re.sub("^[-+]:", "", pattern)
            yield regex, None if pattern.startswith("-:") else self._integers(override)
        for name, override in (self.extra_config or {}).items():
            yield f"re:{name}" if "*" in name else name, self._integers(override)
        if self.config_groups:
            groups = self.config_groups.values()
            targets = {name: g.format for g in groups for name in g.targets}
            yield from sorted(targets.items(), key=lambda target: target[0] == _ANY_LINEAR)
        elif self.quant_method.lower() == "fp8":
            yield _ANY_LINEAR, floats(self.weight_block_size)
        else:
            yield _ANY_LINEAR, self._integers(_Override())

    def _integers(self, override: _Override) -> Format | None:
        bits = override.bits or self.bits
        return integers(bits, override.group_size or self.group_size) if bits < 16 else None


def packing_of(declared: Mapping[str, Any]) -> Packing:
    formats: dict[str, Format | None] = {}
    for pattern, found in convert(declared, _Declared, "quantization_config").formats():
        formats.setdefault(pattern, found)
    return Packing(formats)


@dataclass(frozen=True)
class _Tensors:
    """A tensor, or the same one of each expert in a layer."""

    name: str
    shape: tuple[int, ...]
    count: int
    format: Format | None


class Weights:
    def __init__(self, decoder: DecoderFootprint, packing: Packing | None) -> None:
        self._decoder = decoder
        self.packing = packing
        alike = Counter(
            (re.sub(r"\.experts\.\d+\.", ".experts.0.", name), shape)
            for name, shape in decoder.shapes.items()
        )
        self._tensors = [
            _Tensors(*key, count, self._format(key[0])) for key, count in alike.items()
        ]

    def on_each_gpu(self, gpus: int, itemsize: int) -> int:
        def nbytes(each: _Tensors) -> float:
            return (
                each.format.nbytes(each.shape) if each.format else math.prod(each.shape) * itemsize
            )

        return math.ceil(sum(t.count * nbytes(t) / self._shares(t, gpus) for t in self._tensors))

    def split_evenly(self, gpus: int) -> bool:
        """Whether tensor parallelism over this many GPUs cuts no head and no quantised block."""
        return self._decoder.splits_over(gpus) and not self._cut_formats(gpus)

    def cuts_fp8_blocks(self, gpus: int) -> bool:
        """SGLang always refuses that. Some of its integer kernels can take a cut group."""
        return any(each.block[0] > 1 for each in self._cut_formats(gpus))

    def _cut_formats(self, gpus: int) -> set[Format]:
        return {
            each.format
            for each in self._tensors
            if each.format and each.format.block[1] and "down_proj" in each.name
            if each.shape[1] // each.format.block[1] % gpus
        }

    def _format(self, name: str) -> Format | None:
        """Only the layers' projections stay packed: no embedding, head, router or norm does."""
        module = name.removesuffix(".weight")
        packable = module != name and "_proj" in module
        if not (self.packing and packable) or any(p in name for p in self._decoder.never_packed):
            return None
        return self.packing.format_of([f"{prefix}.{module}" for prefix in self._decoder.prefixes])

    def _shares(self, tensors: _Tensors, gpus: int) -> int:
        name = tensors.name
        router = name.endswith("mlp.gate.weight")
        if len(tensors.shape) < 2 or router or any(p in name for p in self._decoder.never_split):
            return 1
        return min(gpus, self._decoder.kv_heads) if re.search(r"\.[kv]_proj", name) else gpus


def _matches(pattern: str, name: str) -> bool:
    if not pattern.startswith("re:"):
        return pattern == _ANY_LINEAR or f".{pattern}." in f".{name}."
    try:
        return bool(re.match(pattern.removeprefix("re:"), name))
    except re.error as error:
        message = f"the quantization_config has {pattern!r}, which is no pattern: {error}"
        raise broken_model(message) from None
