"""One of transformers' modules, filled from a checkpoint with its own weights and no others."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from omnipipe.checkpoint import Checkpoint
from omnipipe.checkpoint.files import shards
from omnipipe.models.common.weights.inventory import headers_of
from omnipipe.protocol.errors import StartError, StartFailure

M = TypeVar("M", bound=nn.Module)

_UNQUANTISED = (torch.float32, torch.bfloat16, torch.float16)


def load(
    build: Callable[[], M],
    checkpoint: Checkpoint,
    prefix: str,
    device: torch.device | str,
    dtype: torch.dtype,
) -> M:
    """The module that `build` makes, holding the checkpoint's tensors under `prefix`.

    Each goes from its file straight to the device, so the host never holds the model.
    On the meta device nothing is read.
    """
    with torch.device("meta"):
        module = build().eval().requires_grad_(False)
    if torch.device(device).type != "meta":
        _allocate(module, device, dtype)
        _fill(module, checkpoint, prefix)
    return module


def load_tensor(
    shape: tuple[int, ...],
    checkpoint: Checkpoint,
    name: str,
    device: torch.device | str,
    dtype: torch.dtype,
) -> Tensor:
    """A parameter that belongs to the whole model, and so to none of the modules loaded."""
    prefix, _, last = name.rpartition(".")

    def holder() -> nn.Module:
        module = nn.Module()
        module.register_parameter(last, nn.Parameter(torch.empty(shape)))
        return module

    return load(holder, checkpoint, prefix, device, dtype).get_parameter(last)


def prefix_in(checkpoint: Checkpoint, prefixes: Sequence[str]) -> str:
    """The first of these under which the checkpoint has a tensor, or else the first of all."""
    if len(prefixes) == 1 or not any(checkpoint.folder.glob("*.safetensors")):
        return prefixes[0]
    names = headers_of(checkpoint)
    used = (each for each in prefixes if any(f"{name}.".startswith(f"{each}.") for name in names))
    return next(used, prefixes[0])


def places(module: nn.Module, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """Each tensor's name in a published checkpoint, and the part of the module that holds it."""
    for name, parameter in module.named_parameters(prefix):
        yield from _published(name, parameter)


def _published(name: str, parameter: Tensor) -> Iterator[tuple[str, Tensor]]:
    """transformers stacks a layer's experts, which checkpoints keep apart."""
    owner, _, last = name.rpartition(".")
    if not owner.endswith(".experts"):
        yield name, parameter
        return
    parts = ("gate_proj", "up_proj") if last == "gate_up_proj" else (last,)
    for index, expert in enumerate(parameter):
        for part, target in zip(parts, expert.chunk(len(parts)), strict=True):
            yield f"{owner}.{index}.{part}.weight", target


def _allocate(module: nn.Module, device: torch.device | str, dtype: torch.dtype) -> None:
    for part in module.modules():
        for name, parameter in list(part.named_parameters(recurse=False)):
            empty = torch.empty(parameter.shape, device=device, dtype=dtype)
            setattr(part, name, nn.Parameter(empty, requires_grad=False))
        # Buffers, such as rotary frequencies, are computed and keep their own precision.
        if buffers := list(part.named_buffers(recurse=False)):
            for name, buffer in buffers:
                setattr(part, name, torch.empty_like(buffer, device=device))
            module._init_weights(part)  # type: ignore[operator]


def _fill(module: nn.Module, checkpoint: Checkpoint, prefix: str) -> None:
    stacked: dict[str, Tensor] = dict(module.named_parameters(prefix))
    missing = dict(places(module, prefix))
    for shard in shards(checkpoint.folder):
        path = checkpoint.folder / shard
        try:
            with safe_open(path, "pt") as tensors:
                for name in tensors.offset_keys():
                    if name in missing:
                        _copy(name, tensors.get_tensor(name), missing.pop(name))
                    elif name in stacked:
                        # Qwen3-VL's experts are published transposed, and saved again as loaded.
                        tensor, target = tensors.get_tensor(name), stacked[name]
                        turned = target.mT.shape == tensor.shape != target.shape
                        _copy(name, tensor.mT if turned else tensor, target)
                        for published, _ in _published(name, stacked[name]):
                            missing.pop(published, None)
        except (OSError, SafetensorError) as error:
            raise StartError(StartFailure.MODEL_BROKEN, f"cannot read {path}: {error}") from None
    if missing:
        raise StartError(
            StartFailure.MODEL_BROKEN,
            f"the weights in {checkpoint.folder} lack {len(missing)} tensors that config.json "
            f"calls for, such as {next(iter(missing))}",
        )


def _copy(name: str, tensor: Tensor, target: Tensor) -> None:
    if tensor.dtype not in _UNQUANTISED:
        raise StartError(
            StartFailure.UNSUPPORTED_ARCHITECTURE,
            f"{name} is quantised as {tensor.dtype}; use a checkpoint in bfloat16, float16 or "
            "float32",
        )
    if tensor.shape != target.shape:
        raise StartError(
            StartFailure.MODEL_BROKEN,
            f"{name} has the shape {tuple(tensor.shape)}, but config.json calls for "
            f"{tuple(target.shape)}",
        )
    target.copy_(tensor)
