"""Applying an adapter for one step. The base's weights never change, so requests can take turns."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor, nn

from omnipipe.models.interfaces import LanguageModel
from omnipipe.thinker.engines.interface import LoraUpdate


class Lora:
    def __init__(self, model: LanguageModel, updates: Mapping[str, LoraUpdate]) -> None:
        self._hooks = []
        for name, (a, b) in updates.items():
            layer = model.module(name)
            device = next(layer.parameters()).device
            self._hooks.append((layer, partial(_add, a.to(device), b.to(device))))

    def run(self, step: Callable[[], None]) -> None:
        with contextlib.ExitStack() as hooks:
            for layer, hook in self._hooks:
                hooks.enter_context(layer.register_forward_hook(hook))
            step()


def _add(a: Tensor, b: Tensor, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0] @ a.T @ b.T
