"""Embeddings in shared memory, so that a request to SGLang carries only their path.

A long video's embeddings are hundreds of megabytes. They would otherwise be pickled on the event
loop for every request about it, and again for every tensor-parallel rank.
"""

import ctypes
import math
import os
import weakref

import numpy as np
import torch
from numpy.typing import NDArray

_MAX_FILES = 8192
_CLOSE_ON_EXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


class SharedEmbeddings:
    """A tensor that is unpickled as the same memory, or as a copy if it has no `path`."""

    def __init__(self, tensor: torch.Tensor, path: str | None) -> None:
        self.tensor = tensor
        self._path = path

    def __reduce__(self) -> tuple[object, ...]:
        source = self._path or self.tensor.view(torch.uint8).numpy()
        return _received, (source, tuple(self.tensor.shape), self.tensor.dtype)


class EmbeddingMemory:
    def __init__(self, dtype: torch.dtype, cache_bytes: int) -> None:
        self._dtype = dtype
        self._min_shared_bytes = cache_bytes / _MAX_FILES  # each takes a file descriptor
        self._paths: dict[int, str] = {}

    def allocate(self, tokens: int, width: int) -> torch.Tensor:
        if tokens * width * self._dtype.itemsize < self._min_shared_bytes:
            return torch.empty(tokens, width, dtype=self._dtype)
        return self.allocate_shared(tokens, width)

    def allocate_shared(self, tokens: int, width: int) -> torch.Tensor:
        nbytes = tokens * width * self._dtype.itemsize
        # Unlike a file in /dev/shm, it has no quota of its own and cannot outlive its users.
        descriptor = _memory_file()
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
        try:
            os.ftruncate(descriptor, nbytes)
            tensor = _mapped(path, (tokens, width), self._dtype)
        except BaseException:
            os.close(descriptor)
            raise
        self._paths[id(tensor)] = path
        weakref.finalize(tensor, self._release, id(tensor), descriptor)
        return tensor

    def share(self, tensor: torch.Tensor) -> SharedEmbeddings:
        """The result must be kept until its receivers have unpickled it."""
        return SharedEmbeddings(tensor, self._paths.get(id(tensor)))

    def _release(self, identity: int, descriptor: int) -> None:
        del self._paths[identity]
        os.close(descriptor)


def _memory_file() -> int:
    """Through libc, since some builds of Python, such as conda's, lack `os.memfd_create`."""
    descriptor: int = _libc.memfd_create(b"omnipipe-embeddings", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _received(
    source: str | NDArray[np.uint8], shape: tuple[int, ...], dtype: torch.dtype
) -> SharedEmbeddings:
    if isinstance(source, str):
        return SharedEmbeddings(_mapped(source, shape, dtype), source)
    return SharedEmbeddings(torch.from_numpy(source.copy()).view(dtype), None)


def _mapped(path: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.from_file(path, shared=True, size=math.prod(shape), dtype=dtype).view(shape)
