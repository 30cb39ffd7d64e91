"""Encoders that give a fixed number of embeddings for each square tile or video frame."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from omnipipe.models.common.device import DeviceStream
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.protocol.prompt import Kind


class TileEncoders(ABC):
    def __init__(
        self,
        side: int,
        per_tile: int,
        width: int,
        normalise: Normaliser,
        normalise_frames: Normaliser | None = None,
    ) -> None:
        self.stream = DeviceStream(normalise.device)
        self._tile = (side, side, 3)
        self._per_tile = per_tile
        self._width = width
        self._normalisers = {"image": normalise, "video": normalise_frames or normalise}

    @abstractmethod
    def _encode_tiles(self, kind: Kind, tiles: Tensor) -> Tensor:
        """From normalised pixels of (tiles, 3, side, side) to (tiles, embeddings, width)."""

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
