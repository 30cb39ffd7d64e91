"""MOSS-VL's vision tower: Qwen3-VL's, with one merger for all the layers that it taps.

SGLang's copy needs its scheduler's process groups, so this is made of transformers' parts.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import Qwen3VLVisionConfig
from transformers.models.qwen3_vl.modeling_qwen3_vl import (
    Qwen3VLVisionModel,
    Qwen3VLVisionPatchMerger,
)

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.loading import load
from omnipipe.families.moss_vl import config
from omnipipe.families.moss_vl.pretrained import Config
from omnipipe.families.pixels import Normaliser
from omnipipe.protocol.prompt import Kind

VISION = "model.visual"


class Towers:
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        pictures, frames = config.pictures(checkpoint), config.frames(checkpoint)
        self._seeing = config.model(checkpoint).vision_config
        self._most_pixels = pictures.most
        self._device = device
        self._normalise = {
            kind: Normaliser(each.image_mean, each.image_std, device, dtype)
            for kind, each in (("image", pictures), ("video", frames))
        }
        vision = Config(**checkpoint.json("config.json")).vision_config
        self.vision = load(lambda: _trunk(vision), checkpoint, VISION, device, dtype)
        self.merger = load(lambda: _merger(vision), checkpoint, f"{VISION}.merger", device, dtype)
        own = load(lambda: _separator(vision), checkpoint, "model", device, dtype)
        self._separator: Tensor = own["separator_token"]

    def width(self, kind: Kind) -> int:
        return len(self._separator)

    def rows(self, kind: Kind, shape: tuple[int, ...]) -> int:
        cell = self._seeing.cell
        if shape[3:] != (3,) or shape[1] % cell or shape[2] % cell:
            raise ValueError(f"MOSS-VL takes RGB pictures in multiples of {cell} px, not {shape}")
        return shape[0] * ((shape[1] // cell) * (shape[2] // cell) + 1)

    def grain(self, kind: Kind) -> int:
        return 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        side = 2 * self._seeing.cell
        return {"image": (1, side, side, 3), "video": (1, side, side, 3)}

    def largest_picture(self) -> tuple[int, ...]:
        cell = self._seeing.cell
        side = math.ceil(math.sqrt(self._most_pixels) / cell) * cell
        return (1, side, side, 3)

    @torch.inference_mode()
    def encode(self, kind: Kind, pieces: Sequence[Tensor]) -> list[Tensor]:
        patch, merge = self._seeing.patch_size, self._seeing.spatial_merge_size
        grids = [(len(p), p.shape[1] // patch, p.shape[2] // patch) for p in pieces]
        patches = torch.cat([self._patches(kind, piece) for piece in pieces])
        seen = self.vision(patches, torch.tensor(grids, device=self._device))
        taps = zip(self.merger.norms, (seen.pooler_output, *seen.deepstack_features), strict=True)
        cells = self.merger(torch.cat([norm(tap) for norm, tap in taps], dim=1))
        parts = cells.split([math.prod(grid) // merge**2 for grid in grids])
        return [self._separated(part, len(p)).cpu() for part, p in zip(parts, pieces, strict=True)]

    def _patches(self, kind: Kind, pixels: Tensor) -> Tensor:
        """Patches cell by cell, each of (channel, y, x)."""
        patch, merge = self._seeing.patch_size, self._seeing.spatial_merge_size
        across = pixels.shape[2] // self._seeing.cell
        cut = self._normalise[kind](pixels).view(-1, merge, patch, across, merge, patch, 3)
        return cut.permute(0, 3, 1, 4, 6, 2, 5).reshape(-1, 3 * patch**2)

    def _separated(self, cells: Tensor, frames: int) -> Tensor:
        separators = self._separator.expand(frames, 1, -1)
        return torch.cat([cells.unflatten(0, (frames, -1)), separators], dim=1).flatten(0, 1)


def _trunk(vision: Qwen3VLVisionConfig) -> Qwen3VLVisionModel:
    """Without Qwen3-VL's mergers, it gives the tapped layers' outputs as they are."""
    trunk = Qwen3VLVisionModel(vision)
    trunk.merger = nn.Identity()
    trunk.deepstack_merger_list = nn.ModuleList(nn.Identity() for _ in trunk.deepstack_merger_list)
    return trunk


def _merger(vision: Qwen3VLVisionConfig) -> Qwen3VLVisionPatchMerger:
    """Qwen3-VL's, as wide as all the taps together, and with a norm for each."""
    taps = 1 + len(vision.deepstack_visual_indexes)
    wide = Qwen3VLVisionConfig(**vision.to_dict() | {"hidden_size": taps * vision.hidden_size})
    merger = Qwen3VLVisionPatchMerger(wide)
    norms = (nn.LayerNorm(vision.hidden_size, merger.norm.eps) for _ in range(taps))
    merger.norms, merger.norm = nn.ModuleList(norms), nn.Identity()
    return merger


def _separator(vision: Qwen3VLVisionConfig) -> nn.ParameterDict:
    return nn.ParameterDict({"separator_token": torch.empty(vision.out_hidden_size)})
