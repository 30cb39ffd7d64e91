"""Reads a PEFT adapter for one base model. It gives every change that the adapter makes, or none.

A pair of matrices whose B is all zeros changes nothing, so it may be anywhere. PEFT saves such
pairs for every layer that matched `target_modules` and was not trained, as in a frozen encoder.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from omnipipe.checkpoint import Checkpoint
from omnipipe.checkpoint.adapter import AdapterFiles
from omnipipe.models.common.footprint.adaptable import Adaptable
from omnipipe.models.common.footprint.decoder import DecoderFootprint
from omnipipe.thinker.adapters import base_model, peft_config
from omnipipe.thinker.engines.interface import LoraUpdate
from omnipipe.thinker.errors import AdapterError

_FACTOR = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])\.weight")
_IN_LAYER = re.compile(r"(.+?)\.(layers\.(\d+)\..+)")
_WRAPPERS = {"model", "language_model"}
"""What transformers' classes and releases put before a language model's layers."""


@dataclass(frozen=True)
class AdapterReader:
    checkpoint: Checkpoint
    decoder: DecoderFootprint
    dtype: torch.dtype
    max_rank: int

    def read(self, files: AdapterFiles) -> dict[str, LoraUpdate]:
        """The updates by the names of `Adaptable.shapes`. Raises AdapterError."""
        try:
            config = peft_config.parse(files.config.read_bytes())
            self._check_base(config.base_model_name_or_path or "")
            # Not mapped into memory: a file that is overwritten meanwhile would kill the process.
            with safe_open(files.weights, "pt", backend="pread") as tensors:
                return self._updates(config, _pairs(tensors.keys()), tensors.get_tensor)
        except (OSError, SafetensorError) as error:
            raise AdapterError("Broken", f"its files cannot be read: {error}") from None

    def _check_base(self, named: str) -> None:
        if base_model.is_another(named, self.checkpoint):
            raise AdapterError(
                "WrongBase",
                f"it was trained on {named}, but the model is {self.checkpoint.name}; if those "
                "are the same, clear base_model_name_or_path in its adapter_config.json",
            )

    def _updates(
        self,
        config: peft_config.PeftConfig,
        pairs: dict[str, tuple[str, str]],
        tensor: Callable[[str], Tensor],
    ) -> dict[str, LoraUpdate]:
        adaptable, updates = Adaptable.of(self.decoder), {}
        for module, (a_name, b_name) in pairs.items():
            name, b = self._in_language_model(module), tensor(b_name)
            if name not in adaptable.shapes:
                if b.count_nonzero():
                    raise self._not_adaptable(module, name, adaptable)
                continue
            if name in updates:
                raise AdapterError("Broken", f"it has two pairs of matrices for {name}")
            a = tensor(a_name)
            self._check_shapes(module, a, b, adaptable.shapes[name], config.rank(module))
            update = LoraUpdate(a.to(self.dtype), (b.float() * config.scale(module)).to(self.dtype))
            if not all(each.isfinite().all() for each in update):
                raise AdapterError("Broken", f"its matrices for {module} are not finite")
            updates[name] = update
        return updates

    def _in_language_model(self, module: str) -> str:
        """Such as `layers.0.self_attn.q_proj`; empty for a module outside the decoder's layers."""
        found = _IN_LAYER.fullmatch(module)
        words = _WRAPPERS.union(*(prefix.split(".") for prefix in self.decoder.prefixes))
        return found[2] if found and words.issuperset(found[1].split(".")) else ""

    def _not_adaptable(self, module: str, name: str, adaptable: Adaptable) -> AdapterError:
        owner = ".".join(name.split(".")[:3]) + "."
        has_owner = any(each.startswith(owner) for each in self.decoder.shapes)
        # Some of Gemma 4's layers lack a k_proj or a v_proj, which its other layers have.
        if name and (not has_owner or name.split(".", 2)[2] in adaptable.kinds):
            return AdapterError("WrongBase", f"it changes {module}, which this model lacks")
        return AdapterError(
            "Unsupported",
            f"it changes {module}, but an adapter may change only these layers of the language "
            f"model: {', '.join(adaptable.kinds)}; merge it and serve the result as a model",
        )

    def _check_shapes(
        self, module: str, a: Tensor, b: Tensor, base: tuple[int, ...], rank: int
    ) -> None:
        is_pair = a.ndim == b.ndim == 2 and a.is_floating_point() and b.is_floating_point()
        if not (is_pair and a.shape[0] == b.shape[1] == rank):
            why = (
                f"its tensors for {module} are not two matrices of rank {rank}, as its config says"
            )
            raise AdapterError("Broken", why)
        if (found := (b.shape[0], a.shape[1])) != base:
            why = f"it is for a {module} of the shape {found}, but this model's is {base}"
            raise AdapterError("WrongBase", why)
        if rank > self.max_rank:
            raise AdapterError(
                "RankTooHigh",
                f"it has rank {rank}, over the thinker's limit of {self.max_rank}; raise "
                "--max-adapter-rank",
            )


def _pairs(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The names of A and B, by the module that they change."""
    factors: dict[str, dict[str, str]] = {}
    for name in names:
        if not (found := _FACTOR.fullmatch(name)):
            raise AdapterError(
                "Unsupported",
                f"it has the tensor {name}, which is not a LoRA matrix of a linear layer; merge "
                "it and serve the result as a model",
            )
        factors.setdefault(found[1], {})[found[2]] = name
    if not factors:
        raise AdapterError("Broken", "its adapter_model.safetensors has no tensors")
    if halves := [module for module, pair in factors.items() if len(pair) < 2]:
        raise AdapterError("Broken", f"it has only one of the two matrices for {halves[0]}")
    return {module: (pair["A"], pair["B"]) for module, pair in factors.items()}
