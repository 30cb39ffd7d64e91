"""Qwen3's vision encoder, which gives an embedding for each merged patch, with any deepstack."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import vision_utils

from omnipipe.models.common.attention import delegate_attention, grouped_windows, one_sequence
from omnipipe.models.common.device import DeviceStream, upload
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.models.common.patches.config import PatchProcessorConfig, PatchVisionConfig
from omnipipe.protocol.prompt import Kind

_REMEMBERED_GRIDS = 16
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class PatchEncoders:
    def __init__(
        self, vision: Any, config: PatchVisionConfig, processor: PatchProcessorConfig
    ) -> None:
        """`vision` is transformers' module, already loaded."""
        convolution = vision.patch_embed.proj
        self.vision = vision
        self.vision.patch_embed = nn.Identity()  # it is given patches that are projected already
        self.vision.patch_embed.proj = convolution
        self.project = PatchProjection(convolution)
        delegate_attention(vision)
        self._config = config
        self._positions = lru_cache(_REMEMBERED_GRIDS)(
            partial(_positions, vision, config.spatial_merge_size)
        )
        self._device, dtype = convolution.weight.device, convolution.weight.dtype
        self.stream = DeviceStream(self._device)
        self._normalise = Normaliser(processor.image_mean, processor.image_std, self._device, dtype)

    def width(self, kind: Kind) -> int:
        hidden_size: int = self.vision.config.out_hidden_size
        return hidden_size * (1 + len(getattr(self.vision, "deepstack_visual_indexes", ())))

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        side, group = self._config.merged_patch_size, self.split_multiple(kind)
        if shape[3:] != (3,) or shape[0] % group or shape[1] % side or shape[2] % side:
            raise ValueError(
                f"the vision encoder takes {kind} data in multiples of ({group}, {side}, {side}) "
                f"RGB pixels, not {shape}"
            )
        return shape[0] // group * (shape[1] // side) * (shape[2] // side)

    def split_multiple(self, kind: Kind) -> int:
        return self._config.temporal_patch_size if kind == "video" else 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        side = 2 * self._config.merged_patch_size
        return {"image": (1, side, side, 3), "video": (self.split_multiple("video"), side, side, 3)}

    @torch.inference_mode()
    def encode(self, kind: Kind, segments: Sequence[Tensor]) -> list[Tensor]:
        # Frames of equal area then lie side by side, and share a call of attention.
        order = sorted(range(len(segments)), key=lambda at: math.prod(segments[at].shape[1:]))
        encoded = dict(zip(order, self._encode(kind, [segments[at] for at in order]), strict=True))
        return [encoded[at] for at in range(len(segments))]

    def _encode(self, kind: Kind, segments: Sequence[Tensor]) -> list[Tensor]:
        taps = self._run_vision(segments, self.split_multiple(kind), self._normalise)
        counts = [self.num_embeddings(kind, segment.shape) for segment in segments]
        return list(torch.cat(taps, dim=1).split(counts))

    def _run_vision(
        self, segments: Sequence[Tensor], group: int, normalise: Normaliser
    ) -> list[Tensor]:
        """The encoder's output, and then its deepstack outputs. `group` frames make a patch."""
        patch = self._config.patch_size
        grids = [(len(s) // group, s.shape[1] // patch, s.shape[2] // patch) for s in segments]
        # One at a time: a whole pass's pixels, as floats, are too large for the allocator to reuse.
        cut = (self._patches(segment, group) for segment in segments)
        patches = _joined([self.project(normalise(each).flatten(1)) for each in cut])
        indices, weights, ids = (
            upload(_joined(each), self._device)
            for each in zip(*map(self._positions, grids), strict=True)
        )
        output = self.vision(
            patches,
            torch.tensor(grids),
            interp_indices=indices,
            interp_weights=weights,
            position_ids=ids,
            cu_seqlens=one_sequence(len(patches)),
            attend=grouped_windows([h * w for frames, h, w in grids for _ in range(frames)]),
        )
        return [output.pooler_output, *output.get("deepstack_features", ())]

    def _patches(self, pixels: Tensor, group: int) -> Tensor:
        """Cut uint8 pixels into patches of (frame, y, x), in the order that they are merged."""
        patch, merge = self._config.patch_size, self._config.spatial_merge_size
        down, across = (side // self._config.merged_patch_size for side in pixels.shape[1:3])
        # Copying goes element by element, so each is as many bytes of a patch's line as can be.
        word = _WORDS[math.gcd(patch * 3, pixels.storage_offset(), 8)]
        lines = upload(pixels, self._device).flatten().view(word)
        cut = lines.view(-1, group, down, merge, patch, across, merge, patch * 3 // word.itemsize)
        ordered = cut.permute(0, 2, 5, 3, 6, 1, 4, 7).flatten()
        return ordered.view(torch.uint8).view(-1, group * patch**2, 3)


def _positions(
    vision: Any, merge: int, grid: tuple[int, int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """For each patch, the learnt positions that it blends, their weights, and its rotary position.

    Left to itself, transformers derives these on the device, and waits for it many times.
    """
    grids = torch.tensor([grid])
    indices, weights = vision_utils.get_vision_interpolation_indices_and_weights(
        grids,
        vision.num_grid_per_side,
        vision.interpolation_mode,
        vision.interpolation_align_corners,
        merge,
    )
    return indices, weights, vision_utils.get_vision_position_ids(grids, merge)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


class PatchProjection(nn.Module):
    """The patch embedding as a matrix product, which is far faster than Conv3d.

    Its weights are put in the pixels' order, which saves reordering every picture.
    """

    def __init__(self, convolution: nn.Conv3d) -> None:
        super().__init__()
        self.proj = convolution
        by_frame = convolution.weight.detach().movedim(1, -1).flatten(2)
        # An image counts as a group of equal frames, so it needs the sum of the frames' weights.
        self._weights = {each.shape[1]: each for each in (by_frame.flatten(1), by_frame.sum(1))}

    def forward(self, patches: Tensor) -> Tensor:
        return nn.functional.linear(patches, self._weights[patches.shape[1]], self.proj.bias)
