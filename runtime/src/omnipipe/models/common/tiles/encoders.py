"""Encoders that give the same number of embeddings for each square tile, of an image or of a video."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from omnipipe.models.common.normaliser import Normaliser
from omnipipe.protocol.prompt import Kind


class TileEncoders(ABC):
    def __init__(self, side: int, rows: int, width: int, normalise: Normaliser) -> None:
        self._tile = (side, side, 3)
        self._tile_rows = rows
        self._width = width
        self._normalise = normalise

    @abstractmethod
    def _see(self, tiles: Tensor) -> Tensor:
        """(tiles, 3, side, side), normalised, to (tiles, embeddings, width)."""

    def width(self, kind: Kind) -> int:
        return self._width

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        if kind == "audio":
            raise ValueError("this model has no tower for audio")
        if shape[1:] != self._tile:
            raise ValueError(f"this model takes tiles of {self._tile}, not {kind} data of {shape}")
        return shape[0] * self._tile_rows

    def split_multiple(self, kind: Kind) -> int:
        return 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        return {"image": (1, *self._tile), "video": (1, *self._tile)}

    def largest_picture(self) -> tuple[int, ...]:
        return (1, *self._tile)

    @torch.inference_mode()
    def encode(self, kind: Kind, pieces: Sequence[Tensor]) -> list[Tensor]:
        tiles = self._normalise(torch.cat(list(pieces))).permute(0, 3, 1, 2)
        rows = self._see(tiles).flatten(0, 1)
        counts = [len(piece) * self._tile_rows for piece in pieces]
        return [part.to("cpu", copy=True) for part in rows.split(counts)]
