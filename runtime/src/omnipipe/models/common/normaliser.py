"""Normalising uint8 pixels for a vision encoder."""

import torch
from torch import Tensor

from omnipipe.models.common.configs import Channels
from omnipipe.models.common.device import upload


class Normaliser:
    """Moves pixels to the device while they are small, and scales them there."""

    def __init__(
        self, mean: Channels, std: Channels, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        self._scale = 1 / (255 * torch.tensor(std, device=device))
        self._shift = -torch.tensor(mean, device=device) / torch.tensor(std, device=device)
        self._dtype = dtype
        self.device = device

    def __call__(self, pixels: Tensor) -> Tensor:
        """Channels are last, before and after."""
        # Whole lines at a time, since arithmetic along an axis of three cannot be vectorised.
        scale, shift = (each.repeat(pixels.shape[-2]) for each in (self._scale, self._shift))
        lines = upload(pixels, self.device).flatten(-2).float()
        torch.addcmul(shift, lines, scale, out=lines)
        return lines.to(self._dtype).view(pixels.shape)
