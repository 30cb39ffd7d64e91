"""Filling SGLang's model from a checkpoint, quantised or not, and checking that it all arrived.

A layer keeps its weights packed if the checkpoint has all of them quantised and SGLang has a kernel
for it. Any other quantised weight is dequantised on its way in.

SGLang's models skip a tensor that they do not know, and leave a parameter as it was allocated if
no tensor comes for it. Either would give wrong answers and no error, so both stop the start here.
"""

import contextlib
import functools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from sglang.srt.layers.linear import LinearBase
from sglang.srt.layers.quantization.base_config import QuantizationConfig
from sglang.srt.layers.quantization.unquant import (
    UnquantizedFusedMoEMethod,
    UnquantizedLinearMethod,
)
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_loader.weight_utils import default_weight_loader
from torch import Tensor, nn

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.sglang_model import SGLangModel, Weights
from omnipipe.models.common.weights.stored import StoredWeight, StoredWeights
from omnipipe.models.family import Family
from omnipipe.thinker.engines.sglang.compat.scheduler import kv_scales

_FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
_LAYER = re.compile(r"layers\.\d+\..*")
# Parameters that SGLang computes after loading, or reads only if the checkpoint has them.
_OPTIONAL = ("k_scale", "v_scale", "g_idx", "g_idx_sort_indices", "weight_shape", "_swizzled")
_ASYMMETRIC_EXPERTS = (
    "have experts in asymmetric compressed-tensors, whose zero points SGLang misreads; use a "
    "symmetric checkpoint, or AWQ's own layout"
)
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)

log = logging.getLogger(__name__)


class WeightLoader:
    """Make it before the model, since it decides which of the model's layers are quantised."""

    def __init__(
        self, checkpoint: Checkpoint, family: Family, quant_config: QuantizationConfig | None
    ) -> None:
        self._checkpoint = checkpoint
        self._family = family
        self._stored = StoredWeights(checkpoint)
        self._quantises_online = bool(quant_config) and not self._stored.quantisation
        self._packed: set[str] = set()
        if quant_config and self._stored.quantisation:
            self._choose_layers(quant_config)

    def load(self, model: SGLangModel, weights: Weights) -> None:
        unread: set[str] = set()
        unfilled = {name for name, _ in model.named_parameters() if not self._optional(name)}
        weights = (each for each in weights if not model.is_unused_checkpoint_weight(each[0]))
        if self._stored.quantisation:
            weights = kv_scales.loading(model, weights)
        with contextlib.ExitStack() as watching:
            for name, parameter in model.named_parameters():
                watching.enter_context(_watched(name, parameter, unfilled))
            model.load_causal_weights(self._tracked(model, weights, unread))
        kv_scales.unset_if_unused(model)
        if unfilled:
            why = f"leave {len(unfilled)} of SGLang's parameters unfilled, such as {min(unfilled)}"
            raise self._stored.broken(why)
        # With every parameter filled, a head that was not read is a copy of tied embeddings.
        heads = tuple(f"{prefix}." for prefix in model.names.head)
        spare = self._stored.is_spare
        if unused := sorted(name for name in unread if not (spare(name) or name.startswith(heads))):
            raise self._stored.unused(unused)

    def _optional(self, name: str) -> bool:
        return name.endswith(_OPTIONAL) or (self._quantises_online and "scale" in name)

    def _tracked(self, model: SGLangModel, weights: Weights, unread: set[str]) -> Weights:
        """`weights` under the names of a text-only checkpoint, dequantised where need be."""
        for name, tensor in weights:
            weight = self._stored.weight_of(name)
            if weight.quantised and weight.name not in self._packed:
                if name != min(weight.parts.values()) or weight.name not in self._shapes:
                    continue
                name, tensor = weight.name, self._stored.read(weight, self._shapes[weight.name])
                tensor = tensor.to(model.embed_tokens.weight.dtype)
            elif self._stored.is_spare(name) and not self._wants_spare(name):
                continue
            yield model.names.in_causal_model(name) or name, _Tracked.of(tensor, name, unread)

    def _wants_spare(self, name: str) -> bool:
        owner, _, last = name.rpartition(".")
        if last in ("k_scale", "v_scale"):
            return bool(self._packed)
        return last == "bias" or f"{owner}.weight" in self._packed

    @functools.cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return self._family.torch_parts().language_shapes(self._checkpoint)

    def _choose_layers(self, quant_config: QuantizationConfig) -> None:
        """Put our choice before that of SGLang's config, which goes by the names in its lists."""
        model_class, choose = self._family.sglang_model_class(), quant_config.get_quant_method
        layers: defaultdict[str, list[StoredWeight]] = defaultdict(list)
        decoder, fused = "", _FUSED | getattr(model_class, "packed_modules_mapping", {})
        for name, weight in self._stored.weights.items():
            found = _LAYER.search(name)
            if found and model_class.names.in_causal_model(name) and name in self._shapes:
                decoder = name[: found.start()]
                for layer in _layer_names(found[0], fused):
                    layers[layer].append(weight)

        def get_quant_method(layer: nn.Module, prefix: str) -> object:
            found = _LAYER.search(prefix)
            name = found[0] if found else ""
            if isinstance(layer, RadixAttention):
                return choose(layer, decoder + name)
            weights = [] if name.endswith(model_class.unquantised_layers) else layers[name]
            if name.endswith(".experts") and any("weight_zero_point" in w.parts for w in weights):
                raise self._stored.broken(_ASYMMETRIC_EXPERTS)
            method = None
            if weights and self._can_stay_packed(name, weights):
                method = choose(layer, decoder + name)
            if method is None:
                return UnquantizedLinearMethod() if isinstance(layer, LinearBase) else None
            if not isinstance(method, UnquantizedLinearMethod | UnquantizedFusedMoEMethod):
                self._packed.update(each.name for each in weights)
            return method

        quant_config.update_packed_modules_mapping(fused)
        quant_config.get_quant_method = get_quant_method

    def _can_stay_packed(self, layer: str, weights: list[StoredWeight]) -> bool:
        """All must be quantised, and those that SGLang fuses must share NVFP4's global scale."""
        if not all(each.quantised for each in weights):
            return False
        scales: dict[str, float] = {}
        for weight in weights:
            if part := weight.parts.get("weight_scale_2"):
                # Among experts, only each one's gate and up are fused.
                is_expert = layer.endswith(".experts")
                whole = weight.name.replace("up_proj", "gate_proj") if is_expert else layer
                scale = float(self._stored.tensor(part))
                if scales.setdefault(whole, scale) != scale:
                    log.warning("%s is dequantised: its matrices' weight_scale_2 differ", layer)
                    return False
        return True


def _layer_names(weight_name: str, fused: Mapping[str, list[str]]) -> set[str]:
    """The names that SGLang may give the layer that holds this weight."""
    before, experts, _ = weight_name.partition(".experts.")
    if experts:
        return {f"{before}.experts", f"{before}.moe.experts"}
    if not weight_name.endswith(".weight"):
        return set()
    owner, _, last = weight_name.removesuffix(".weight").rpartition(".")
    wholes = (whole for whole, parts in fused.items() if last in parts)
    return {f"{owner}.{name}" for name in (last, *wholes)}


class _Tracked(Tensor):
    """A checkpoint's tensor that notes when it is first used, on whichever thread."""

    on_use: Callable[[], None]

    @classmethod
    def of(cls, tensor: Tensor, name: str, unread: set[str]) -> Tensor:
        tracked = tensor.as_subclass(cls)
        tracked.on_use = functools.partial(unread.discard, name)
        unread.add(name)
        return tracked

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in args:
            for each in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(each, cls):
                    each.on_use()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _watched(name: str, parameter: nn.Parameter, unfilled: set[str]) -> Iterator[None]:
    """Meanwhile, loading into the parameter removes its name from `unfilled`."""
    attributes = vars(parameter)
    key = "_weight_loader" if "_weight_loader" in attributes else "weight_loader"
    original = attributes.get(key, default_weight_loader)

    @functools.wraps(original)
    def load(target: nn.Parameter, weight: Tensor, *arguments: Any, **options: Any) -> Any:
        if (target.dtype in _FP8) != (weight.dtype in _FP8):
            raise TypeError(f"{name} is {target.dtype} in SGLang, but stored as {weight.dtype}")
        unfilled.discard(name)
        return original(target, weight, *arguments, **options)

    attributes[key] = load
    yield
    attributes[key] = original
