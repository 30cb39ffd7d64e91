"""SGLang's LoRA on a family's model: which layers it wraps, and an adapter's weights for them.

SGLang fuses an adapter's matrices by their names, skips those that it cannot place, and finds a
wrong shape only in a batch, which kills the scheduler. So they are fused here, by the model's own
layers, and what does not fit fails that adapter's load.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from sglang.srt.layers.linear import LinearBase, QKVParallelLinear
from sglang.srt.layers.utils.common import get_layer_id
from sglang.srt.lora.layers import unwrap_lora_layer
from sglang.srt.lora.lora import LoRAAdapter
from torch import Tensor, nn

from omnipipe.models.common.footprint.adaptable import Adaptable, FusedLayer
from omnipipe.thinker.engines.sglang.adapter_files import WEIGHTS


class LoraLayers:
    """The layers of a model that hold its adaptable matrices. Make it before SGLang wraps them."""

    def __init__(self, model: nn.Module, adaptable: Adaptable) -> None:
        wanted = {(each.layer, each.name): each for each in adaptable.fused}
        self.by_path: dict[str, FusedLayer] = {}
        self._sizes: dict[tuple[int, str], tuple[int, int]] = {}
        self._slices = {each.name: len(each.slices) for each in adaptable.fused}
        for path, module in model.named_modules():
            place = get_layer_id(path), path.rpartition(".")[2]
            if place in wanted and isinstance(module, LinearBase):
                self.by_path[path] = wanted[place]
                self._sizes[place] = module.input_size, sum(_widths(module))

    def sizes(self, name: str, layer: int) -> tuple[int, int]:
        """Inputs and outputs. SGLang asks for every name in every layer, and sizes buffers so."""
        return self._sizes.get((layer, name), (0, 0))

    def slices(self, name: str) -> int:
        return self._slices.get(name, 1)


class FusedAdapter(LoRAAdapter):  # type: ignore[misc]
    """Reads a folder from `adapter_files.write`."""

    def initialize_weights(self) -> None:
        factors, rank = load_file(Path(self.config.path, WEIGHTS)), self.config.r
        unplaced = {name.removesuffix(".a") for name in factors if name.endswith(".a")}
        for path, fused in self.base_model.lora_layers.by_path.items():
            if unplaced.isdisjoint(fused.slices):
                continue
            unplaced -= set(fused.slices)
            wrapper = self.base_model.get_submodule(path)
            pairs = _slices(factors, fused, unwrap_lora_layer(wrapper), rank)
            a, b = (torch.cat(side) for side in zip(*pairs, strict=True))
            ours = wrapper.slice_lora_a_weights(a).shape[1], len(wrapper.slice_lora_b_weights(b))
            if ours != (wrapper.lora_a.shape[2], wrapper.lora_b.shape[1]):
                raise ValueError(f"its buffers for {fused.slices[0]} have another shape")
            self.layers[fused.layer].weights |= {f"{path}.lora_A": a, f"{path}.lora_B": b}
        if unplaced:
            raise ValueError(f"it has no LoRA layer for {min(unplaced)}")


def _slices(
    factors: Mapping[str, Tensor], fused: FusedLayer, layer: LinearBase, rank: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """A and B for each slice of the layer's output, padded with zeros to `rank`."""
    widths, dtype = _widths(layer), next(iter(factors.values())).dtype
    starts = dict.fromkeys(fused.slices, 0)
    for name, width in zip(fused.slices, widths, strict=True):
        a = torch.zeros(rank, layer.input_size, dtype=dtype)
        b = torch.zeros(width, rank, dtype=dtype)
        if (own := factors.get(f"{name}.a")) is not None:
            whole = factors[f"{name}.b"]
            a[: len(own), : own.shape[1]] = own
            if len(whole) <= width:  # on a CPU, SGLang pads a layer with zeros
                b[: len(whole), : len(own)] = whole
            else:  # the matrix runs on through several slices
                b[:, : len(own)] = whole[starts[name] : starts[name] + width]
                starts[name] = (starts[name] + width) % len(whole)
        yield a, b
    if any(starts.values()):
        raise ValueError(f"its layer for {fused.slices[0]} has another shape")


def _widths(layer: LinearBase) -> list[int]:
    """Of each slice of the output, over all GPUs, and without their copies of KV heads."""
    if isinstance(layer, QKVParallelLinear):
        keys = layer.total_num_kv_heads * layer.head_size
        return [layer.total_num_heads * layer.head_size, keys, keys]
    return list(getattr(layer, "output_sizes", [layer.output_size]))
