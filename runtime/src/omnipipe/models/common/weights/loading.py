"""One of transformers' modules, filled from a checkpoint with its own weights and no others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.protocol.errors import broken_model

M = TypeVar("M", bound=nn.Module)

_UNQUANTISED = (torch.float32, torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class ModuleLoader:
    """Fills modules from one checkpoint, on one device and in one precision."""

    checkpoint: Checkpoint
    device: torch.device | str = "meta"
    """On the meta device nothing is read, and a module has only its shapes."""
    dtype: torch.dtype = torch.float32

    def load(
        self, build: Callable[[], M], *prefixes: str, whole: bool = False, spare: Sequence[str] = ()
    ) -> M:
        """The module that `build` makes, with the tensors under the first prefix that has any.

        Each goes from its file straight to the device, so the host never holds the model.
        Quantised weights are dequantised.

        A tensor inside one of the module's layers that it has no use for is an error. With `whole`,
        so is any other under the prefix; without, a checkpoint may have more layers, or a pooling
        head. The exceptions are the tensors of the submodules that `spare` names.
        """
        prefix = prefix_in(self.checkpoint, prefixes)
        with torch.device("meta"):
            module = build().eval().requires_grad_(False)
        if torch.device(self.device).type != "meta":
            _allocate(module, self.device, self.dtype)
            stored = StoredWeights(self.checkpoint, prefix)
            used = _fill(module, stored, prefix)
            spared = tuple(f"{prefix}.{name}." for name in spare)
            used |= {name for name in stored.weights if name.startswith(spared)}
            _check_unused(module, stored, prefix, used, whole=whole)
        return module

    def load_tensor(self, shape: tuple[int, ...], *names: str) -> Tensor:
        """A parameter that belongs to the whole model, and so to none of the modules loaded."""
        prefix, _, last = prefix_in(self.checkpoint, names).rpartition(".")
        holder = self.load(lambda: nn.ParameterDict({last: torch.empty(shape)}), prefix)
        return holder.get_parameter(last)


def prefix_in(checkpoint: Checkpoint, prefixes: Sequence[str]) -> str:
    """The first of these under which the checkpoint has a tensor, or else the first of all."""
    if len(prefixes) == 1 or not any(checkpoint.folder.glob("*.safetensors")):
        return prefixes[0]
    names = StoredWeights(checkpoint).headers
    used = (each for each in prefixes if any(f"{name}.".startswith(f"{each}.") for name in names))
    return next(used, prefixes[0])


def places(module: nn.Module, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """Each tensor's name in a published checkpoint, and the part of the module that holds it."""
    for name, parameter in module.named_parameters(prefix):
        yield from _published(name, parameter)
    saved = module.state_dict(prefix=f"{prefix}.")
    yield from ((name, buffer) for name, buffer in module.named_buffers(prefix) if name in saved)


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
        # Buffers keep their own precision. Most, such as rotary frequencies, are computed.
        if buffers := list(part.named_buffers(recurse=False)):
            for name, buffer in buffers:
                setattr(part, name, torch.empty_like(buffer, device=device))
            module._init_weights(part)  # type: ignore[operator]


def _fill(module: nn.Module, stored: StoredWeights, prefix: str) -> set[str]:
    """Returns the names of the weights that it has used."""
    stacked: dict[str, Tensor] = dict(module.named_parameters(prefix))
    missing, used = dict(places(module, prefix)), set()
    for name, weight in stored.weights.items():
        if (target := missing.pop(name, None)) is not None:
            _copy(name, stored.read(weight, tuple(target.shape)), target)
        elif (target := stacked.get(name)) is not None and name in stored.headers:
            # Qwen3-VL's experts are published transposed, and saved again as loaded.
            tensor = stored.read(weight, stored.headers[name].shape)
            transposed = target.mT.shape == tensor.shape != target.shape
            _copy(name, tensor.mT if transposed else tensor, target)
            for published, _ in _published(name, target):
                missing.pop(published, None)
        else:
            continue
        used.add(name)
    if missing:
        first = next(iter(missing))
        why = f"lack {len(missing)} tensors that config.json calls for, such as {first}"
        raise stored.lacking(first, why)
    return used


def _check_unused(
    module: nn.Module, stored: StoredWeights, prefix: str, used: set[str], *, whole: bool
) -> None:
    if whole:
        owned: tuple[str, ...] = (f"{prefix}.",)
    else:
        parts = [each for each in module.named_modules(prefix=prefix) if each[1] is not module]
        layers = [name for name, _ in parts if name.rpartition(".")[2].isdigit()]
        leaves = [name for name, part in parts if [*part.parameters()] and not [*part.children()]]
        owned = tuple(f"{name}." for name in (*layers, *leaves))
    used = used | {name for name, _ in module.named_buffers(prefix)}
    others = (name for name in stored.headers if stored.weight_of(name).name not in used)
    if unused := [name for name in others if name.startswith(owned) and not stored.is_spare(name)]:
        raise stored.unused(unused)


def _copy(name: str, tensor: Tensor, target: Tensor) -> None:
    if tensor.dtype not in _UNQUANTISED:
        raise broken_model(
            f"{name} is quantised as {tensor.dtype}, but it has no scales, or config.json has no "
            "quantization_config"
        )
    if tensor.shape != target.shape:
        raise broken_model(
            f"{name} has the shape {tuple(tensor.shape)}, but config.json calls for "
            f"{tuple(target.shape)}"
        )
    target.copy_(tensor)
