"""A quantised weight as float32, for the parts and devices that have no quantised kernels.

Every layout stores small numbers, and for each group of them a scale and perhaps a zero point:
weight = (number - zero point) * scale.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from omnipipe.models.common.weights.quantisation import Quantisation

Parts = Mapping[str, Tensor]
"""One weight's tensors, by the last component of their names."""

PARTS = frozenset(
    {"qweight", "qzeros", "scales", "g_idx", "weight_scale", "weight_scale_inv"}
    | {"weight_packed", "weight_shape", "weight_zero_point", "weight_g_idx", "weight_scale_2"}
)

_BYTES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8)
_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]
"""Where in its word AWQ keeps each of eight columns."""
_FP4 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
"""The value of each E2M1 code."""


def dequantise(parts: Parts, shape: tuple[int, ...], quantisation: Quantisation) -> Tensor:
    """Raises ValueError unless the parts are exactly those of a weight of this shape."""
    unread = dict(parts)
    if lacking := quantisation.required_parts - unread.keys():
        raise ValueError(f"it lacks {min(lacking)}")
    try:
        if quantisation.layout in ("awq", "gptq"):
            numbers, scales, zeros, groups = _awq_or_gptq(unread, shape, quantisation)
        elif quantisation.layout == "nvfp4":
            numbers, scales, zeros, groups = _nvfp4(unread)
        else:
            numbers, scales, zeros, groups = _fp8_or_compressed(unread, shape)
    except KeyError as error:
        raise ValueError(f"it lacks {error.args[0]}") from None
    if unread:
        raise ValueError(f"it has {min(unread)}, which this layout does not use")
    if numbers.shape != shape:
        raise ValueError(f"it has the shape {tuple(numbers.shape)}, not {shape}")
    if not scales.is_floating_point():
        raise ValueError(f"its scales are {scales.dtype}")
    weight = numbers.float()
    if zeros is not None:
        weight -= _spread(zeros.float(), shape, groups, quantisation)
    return weight.mul_(_spread(scales.float(), shape, groups, quantisation))


_Unpacked = tuple[Tensor, Tensor, Tensor | None, Tensor | None]
"""Numbers, scales and zero points, each of (outputs, inputs), and the group of each input."""


def _awq_or_gptq(
    unread: dict[str, Tensor], shape: tuple[int, ...], quantisation: Quantisation
) -> _Unpacked:
    outputs, inputs = shape
    packed, zeros, scales = unread.pop("qweight"), unread.pop("qzeros"), unread.pop("scales")
    if quantisation.layout == "awq":
        numbers, zeros = (_unpacked(each, outputs, awq=True).T for each in (packed, zeros))
        return numbers, scales.T, zeros, None
    if quantisation.stores_zeros_less_one:
        zeros = zeros + (0x11111111 if _bits(zeros, outputs) == 4 else 0x01010101)
    numbers, zeros = _unpacked(packed.T, inputs), _unpacked(zeros, outputs).T
    return numbers, scales.T, zeros, unread.pop("g_idx", None)


def _fp8_or_compressed(unread: dict[str, Tensor], shape: tuple[int, ...]) -> _Unpacked:
    # Despite its name, weight_scale_inv is a factor too.
    scales = unread.pop("weight_scale_inv" if "weight_scale_inv" in unread else "weight_scale")
    zeros, groups = unread.pop("weight_zero_point", None), unread.pop("weight_g_idx", None)
    unread.pop("weight_shape", None)
    if "weight_packed" not in unread:
        if (numbers := unread.pop("weight")).dtype not in _BYTES:
            raise ValueError(f"it has scales, but is {numbers.dtype}")
        return numbers, scales, zeros, groups
    outputs, inputs = shape
    packed = unread.pop("weight_packed")
    middle = 2 ** (_bits(packed, inputs) - 1)  # signed numbers are stored with this added
    if zeros is not None and zeros.dtype == torch.int32:
        zeros = _unpacked(zeros.T, outputs).T - middle
    return _unpacked(packed, inputs) - middle, scales, zeros, groups


def _nvfp4(unread: dict[str, Tensor]) -> _Unpacked:
    """Two numbers in a byte, the first in the low bits. The groups' scales share a second one."""
    pairs, scales, shared = (unread.pop(f"weight{end}") for end in ("", "_scale", "_scale_2"))
    if (pairs.dtype, scales.dtype, shared.numel()) != (torch.uint8, torch.float8_e4m3fn, 1):
        raise ValueError(f"it is {pairs.dtype}, with {scales.dtype} and {shared.numel()} scales")
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).int()
    numbers = torch.tensor(_FP4, device=pairs.device)[codes]
    return numbers, scales.float() * shared.float().reshape(()), None, None


def _bits(words: Tensor, count: int) -> int:
    """Of each number, given that each row of `words` holds `count` of them."""
    for bits in (4, 8):
        if words.dtype == torch.int32 and words.shape[1:] == (-(-count * bits // 32),):
            return bits
    raise ValueError(f"{words.dtype} of {tuple(words.shape)} does not hold rows of {count} numbers")


def _unpacked(words: Tensor, count: int, *, awq: bool = False) -> Tensor:
    bits = _bits(words, count)
    if awq and bits != 4:
        raise ValueError(f"it has {bits} bits, but AWQ's layout is for 4")
    shifts = words.new_tensor(_AWQ_ORDER if awq else list(range(32 // bits))) * bits
    numbers: Tensor = (words[..., None] >> shifts) & (2**bits - 1)
    return numbers.flatten(1)[:, :count]


def _spread(
    values: Tensor, shape: tuple[int, ...], groups: Tensor | None, quantisation: Quantisation
) -> Tensor:
    """A value for each group, as a value for each element of the weight."""
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    if groups is not None:
        values = values[:, groups.long()]
    for axis in (-2, -1):
        size, count = shape[axis], values.shape[axis]
        if count in (1, size):
            continue
        if not (fitting := [g for g in quantisation.group_sizes if -(-size // g) == count]):
            raise ValueError(f"it has {count} scales for {size} numbers, which no group size gives")
        values = values.repeat_interleave(min(fitting), axis).narrow(axis, 0, size)
    return values
