"""Qwen3-Omni's vision and audio towers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import Qwen3OmniMoeThinkerConfig
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
    Qwen3OmniMoeAudioEncoder,
    Qwen3OmniMoeVisionEncoder,
)

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.loading import load
from omnipipe.families.pixels import Normaliser
from omnipipe.families.qwen3_omni import config
from omnipipe.protocol.prompt import Kind

VISION = "thinker.visual"
AUDIO = "thinker.audio_tower"


class Towers:
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        thinker, processor = config.thinker(checkpoint), config.image_processor(checkpoint)
        self._seeing = thinker.vision_config
        self._hearing = thinker.audio_config
        self._hidden_size = thinker.text_config.hidden_size
        self._most_pixels = processor.max_pixels or processor.size.longest_edge
        self._device = device
        self._normalise = Normaliser(processor.image_mean, processor.image_std, device, dtype)

        whole = Qwen3OmniMoeThinkerConfig(**checkpoint.json("config.json")["thinker_config"])
        self.vision = load(
            lambda: Qwen3OmniMoeVisionEncoder(whole.vision_config),
            checkpoint,
            VISION,
            device,
            dtype,
        )
        self.audio = load(
            lambda: Qwen3OmniMoeAudioEncoder(whole.audio_config), checkpoint, AUDIO, device, dtype
        )
        self.vision.patch_embed = _PatchProjection(self.vision.patch_embed.proj)

    def width(self, kind: Kind) -> int:
        deepstack = 0 if kind == "audio" else len(self.vision.deepstack_visual_indexes)
        return self._hidden_size * (1 + deepstack)

    def rows(self, kind: Kind, shape: tuple[int, ...]) -> int:
        if kind == "audio":
            bins = self._hearing.num_mel_bins
            if shape[1:] != (bins,):
                raise ValueError(f"Qwen3-Omni takes audio of (frames, {bins}), not {shape}")
            return self._hearing.rows(shape[0])
        cell, group = self._seeing.cell, self.grain(kind)
        if shape[3:] != (3,) or shape[0] % group or shape[1] % cell or shape[2] % cell:
            raise ValueError(
                f"Qwen3-Omni takes {kind} data in multiples of ({group}, {cell}, {cell}) "
                f"RGB pixels, not {shape}"
            )
        return shape[0] // group * (shape[1] // cell) * (shape[2] // cell)

    def grain(self, kind: Kind) -> int:
        if kind == "audio":
            return self._hearing.n_window_infer
        return self._seeing.temporal_patch_size if kind == "video" else 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        side = 2 * self._seeing.cell
        return {
            "image": (1, side, side, 3),
            "video": (self.grain("video"), side, side, 3),
            "audio": (self._hearing.chunk, self._hearing.num_mel_bins),
        }

    def largest_picture(self) -> tuple[int, ...]:
        cell = self._seeing.cell
        side = math.ceil(math.sqrt(self._most_pixels) / cell) * cell
        return (1, side, side, 3)

    @torch.inference_mode()
    def encode(self, kind: Kind, pieces: Sequence[Tensor]) -> list[Tensor]:
        rows = self._hear(pieces) if kind == "audio" else self._see(kind, pieces)
        return [part.to("cpu", copy=True) for part in rows]

    def _see(self, kind: Kind, pieces: Sequence[Tensor]) -> list[Tensor]:
        patch, group = self._seeing.patch_size, self.grain(kind)
        grids = [(len(p) // group, p.shape[1] // patch, p.shape[2] // patch) for p in pieces]
        patches = torch.cat([self._patches(piece, group) for piece in pieces])
        sizes = torch.tensor(grids, device=self._device)
        seen = self.vision(self._normalise(patches).flatten(1), sizes)
        rows = torch.cat([seen.pooler_output, *seen.deepstack_features], dim=1)
        return list(rows.split([self.rows(kind, piece.shape) for piece in pieces]))

    def _patches(self, pixels: Tensor, group: int) -> Tensor:
        """Patches cell by cell, each of (frame, y, x) pixels; cut while they are still bytes."""
        patch, merge = self._seeing.patch_size, self._seeing.spatial_merge_size
        down, across = (side // self._seeing.cell for side in pixels.shape[1:3])
        cut = pixels.to(self._device).reshape(
            -1, group, down, merge, patch, across, merge, patch * 3
        )
        return cut.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, group * patch**2, 3)

    def _hear(self, pieces: Sequence[Tensor]) -> list[Tensor]:
        # In a batch, a clip shorter than a chunk would be padded, which changes its last row.
        long = [piece for piece in pieces if len(piece) >= self._hearing.chunk]
        batched = iter(self._hear_together(long) if long else ())
        return [
            next(batched) if len(piece) >= self._hearing.chunk else self._hear_together([piece])[0]
            for piece in pieces
        ]

    def _hear_together(self, pieces: Sequence[Tensor]) -> list[Tensor]:
        lengths = [len(piece) for piece in pieces]
        heard = self.audio(
            torch.cat(list(pieces)).to(self._device).T,
            feature_lens=torch.tensor(lengths, device=self._device),
        )
        return list(heard.last_hidden_state.split([self._hearing.rows(n) for n in lengths]))


class _PatchProjection(nn.Module):
    """The patch embedding as the matrix product that it is, which is far faster than Conv3d.

    Its weights are put in the pixels' order, which saves reordering every picture.
    """

    def __init__(self, convolution: nn.Conv3d) -> None:
        super().__init__()
        self.proj = convolution
        by_frame = convolution.weight.detach().movedim(1, -1).flatten(2)
        # An image stands for every frame of its group, so one frame meets the sum of their weights.
        self._weights = {each.shape[1]: each for each in (by_frame.flatten(1), by_frame.sum(1))}

    def forward(self, patches: Tensor) -> Tensor:
        return nn.functional.linear(patches, self._weights[patches.shape[1]], self.proj.bias)
