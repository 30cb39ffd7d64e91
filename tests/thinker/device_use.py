"""Counting what a model asks of its device, with the meta device in the place of a GPU.

A meta tensor has a shape and no values. So a model of the published size runs at once, and code
that reads a value back, which on a GPU is a wait, raises an error.
"""

import weakref
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class Transfers(TorchFunctionMode):
    """Counts calls by name, and the copies between host and device. Downloads give zeros."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()
        self.blocking = 0
        self.downloads = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        self.calls[name] += 1
        if name == "to" and args[0].is_meta and args[1:] == ("cpu",):
            self.blocking += not kwargs.get("non_blocking")
            self.downloads.append(tuple(args[0].shape))
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        result = function(*args, **kwargs)
        if name in ("to", "tensor", "as_tensor") and result.is_meta and result.numel():
            from_host = not getattr(args[0], "is_meta", False)
            self.blocking += from_host and not kwargs.get("non_blocking")
        return result


class Traffic(TorchDispatchMode):
    """Adds up the bytes that kernels read, and follows the memory that their outputs take."""

    def __init__(self):
        super().__init__()
        self.read = self.kernels = self.peak = self._live = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        # In inference mode, calls such as `matmul` arrive here before they are split into kernels.
        if "scaled_dot_product" not in function.__name__:
            with self:
                if (result := function.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return result
        result = function(*args, **kwargs or {})
        inputs, outputs = _tensors(args, kwargs), _tensors(result)
        if function.is_view or "unsafe_view" in function.__name__:
            return result
        self.kernels += 1
        if function.__name__.startswith(("index.", "index_select", "embedding", "gather")):
            self.read += outputs[0].nbytes
        else:
            written_in_part = function.__name__.startswith(("index_put_", "index_fill_"))
            self.read += sum(map(_distinct_bytes, inputs[written_in_part:]))
        if not function._schema.is_mutable:
            for output in outputs:
                self._take(output.nbytes)
                weakref.finalize(output.untyped_storage(), self._take, -output.nbytes)
        return result

    def _take(self, nbytes):
        self._live += nbytes
        self.peak = max(self.peak, self._live)


def _distinct_bytes(tensor):
    sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
    return torch.Size(sizes).numel() * tensor.itemsize
