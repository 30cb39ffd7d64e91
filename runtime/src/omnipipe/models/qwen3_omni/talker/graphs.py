"""CUDA graphs for a fixed set of input shapes, and the padding that makes a batch fit one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from omnipipe.models.common.device import DeviceStream, upload
from omnipipe.models.common.speech import MAX_UTTERANCES

T = TypeVar("T")
Step = Callable[..., Tensor]

BATCH_SIZES = (MAX_UTTERANCES, 16, 8, 4, 1)
"""Largest first, so that the smaller graphs reuse its memory."""
NUM_SLOTS = MAX_UTTERANCES + 1
"""Each utterance keeps its state in a slot. A batch's padding writes to slot 0, which is spare."""


def round_up(size: int, sizes: Iterable[int]) -> int:
    return min(each for each in sizes if each >= size)


def padded(values: Sequence[T], size: int, filler: T) -> list[T]:
    return [*values, *[filler] * (size - len(values))]


class GraphRecorder:
    """Its graphs share their memory, so an output is valid only until the next graph runs."""

    def __init__(self, stream: DeviceStream) -> None:
        self._stream = stream
        self._pool: Any = None if stream.cuda is None else torch.cuda.graph_pool_handle()

    def record(self, step: Step, examples: Iterable[Sequence[Tensor]]) -> Step:
        """`step`, for inputs with the shapes of one of the examples, on the host or the device.

        Without CUDA it is called directly, but other shapes are refused all the same.
        """
        graphs = {_shapes(inputs): self._record(step, inputs) for inputs in examples}
        return lambda *inputs: graphs[_shapes(inputs)](*inputs)

    def _record(self, step: Step, example: Sequence[Tensor]) -> Step:
        device = self._stream.device
        if self._stream.cuda is None:
            return lambda *inputs: step(*(upload(each, device) for each in inputs))
        buffers = [each.to(device, copy=True) for each in example]
        step(*buffers)  # libraries set themselves up in ways that cannot be recorded
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream.cuda):
            output = step(*buffers)

        def replay(*inputs: Tensor) -> Tensor:
            for buffer, given in zip(buffers, inputs, strict=True):
                buffer.copy_(given, non_blocking=True)
            graph.replay()
            return output

        return replay


def _shapes(inputs: Sequence[Tensor]) -> tuple[torch.Size, ...]:
    return tuple(each.shape for each in inputs)
