"""uint8 pixels from the wire, as a vision tower takes them."""

import torch
from torch import Tensor

from omnipipe.families.configs import Channels


class Normaliser:
    """Moves pixels to the device while they are small, and scales them there."""

    def __init__(
        self, mean: Channels, std: Channels, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        self._mean = torch.tensor(mean, device=device) * 255
        self._std = torch.tensor(std, device=device) * 255
        self._dtype = dtype

    def __call__(self, pixels: Tensor) -> Tensor:
        """Channels are last, before and after."""
        scaled = pixels.to(self._mean.device).float().sub_(self._mean).div_(self._std)
        return scaled.to(self._dtype)
