"""Queueing work on a device without waiting for it, or for the model's other parts."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Copy to the device. A plain `to` would also wait for all work that is queued there."""
    return tensor.to(device, non_blocking=True)


class DeviceStream:
    """A CUDA stream for one part of the model. On a CPU, the work simply runs at once."""

    def __init__(self, device: torch.device | str, *, urgent: bool = False) -> None:
        """The kernels of an `urgent` stream start before those that wait in other streams."""
        self.device = torch.device(device)
        on_gpu = self.device.type == "cuda"
        self.cuda = torch.cuda.Stream(self.device, priority=-int(urgent)) if on_gpu else None
        self._used = False
        # cuDNN's attention builds a plan for each new shape, which takes longer than a whole pass.
        torch.backends.cuda.enable_cudnn_sdp(False)

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Run the enclosed work on this stream and its device, in inference mode."""
        with torch.inference_mode(), contextlib.ExitStack() as stack:
            if self.cuda is not None:
                if not self._used:  # the weights were loaded on the default stream
                    self.cuda.wait_stream(torch.cuda.default_stream(self.device))
                    self._used = True
                stack.enter_context(torch.cuda.device(self.device))
                stack.enter_context(torch.cuda.stream(self.cuda))
            yield

    def download(self, *tensors: Tensor) -> list[Tensor]:
        """Copy to pinned host memory, with one wait for this stream. Call it inside `use`."""
        copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        if self.cuda is not None:
            # A blocking event sleeps. The stream's own `synchronize` would spin on a core.
            self.cuda.record_event(torch.cuda.Event(blocking=True)).synchronize()
        return copies
