"""Encoders that give a fixed number of embeddings for each square tile or video frame."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from omnipipe.models.common.configs import Channels
from omnipipe.models.common.device import DeviceStream
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.protocol.prompt import Kind


class PixelStatistics(Protocol):
    """The part of a processor's config that says how pixels are normalised."""

    @property
    def image_mean(self) -> Channels: ...
    @property
    def image_std(self) -> Channels: ...


class TileEncoders:
    """A family's subclass loads these two modules, or overrides `_encode_tiles`."""

    _vision: nn.Module
    _projector: nn.Module

    def __init__(
        self,
        loader: ModuleLoader,
        side: int,
        per_tile: int,
        width: int,
        images: PixelStatistics,
        videos: PixelStatistics | None = None,
    ) -> None:
        self.stream = DeviceStream(loader.device)
        self._tile = (side, side, 3)
        self._per_tile = per_tile
        self._width = width
        self._normalisers = {
            kind: Normaliser(each.image_mean, each.image_std, loader.device, loader.dtype)
            for kind, each in (("image", images), ("video", videos or images))
        }

    def _encode_tiles(self, kind: Kind, tiles: Tensor) -> Tensor:
        """From normalised pixels of (tiles, 3, side, side) to (tiles, embeddings, width)."""
        embeddings: Tensor = self._projector(self._vision(tiles).last_hidden_state)
        return embeddings

    def width(self, kind: Kind) -> int:
        return self._width

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        if kind == "audio":
            raise ValueError("this model has no encoder for audio")
        if shape[1:] != self._tile:
            raise ValueError(f"this model takes tiles of {self._tile}, not {kind} data of {shape}")
        return shape[0] * self._per_tile

    def split_multiple(self, kind: Kind) -> int:
        return 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        return {"image": (1, *self._tile), "video": (1, *self._tile)}

    @torch.inference_mode()
    def encode(self, kind: Kind, segments: Sequence[Tensor]) -> list[Tensor]:
        tiles = self._normalisers[kind](torch.cat(list(segments))).permute(0, 3, 1, 2)
        embeddings = self._encode_tiles(kind, tiles).flatten(0, 1)
        counts = [self.num_embeddings(kind, segment.shape) for segment in segments]
        return list(embeddings.split(counts))
