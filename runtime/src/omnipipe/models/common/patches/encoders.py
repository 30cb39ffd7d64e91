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
from omnipipe.models.common.patches.config import PatchProcessorConfig, PatchVisionConfig
from omnipipe.protocol.prompt import Kind

_REMEMBERED_GRIDS = 16
_GREY = 128


class PatchEncoders:
    def __init__(
        self, vision: Any, config: PatchVisionConfig, processor: PatchProcessorConfig
    ) -> None:
        """`vision` is transformers' module, already loaded."""
        convolution = vision.patch_embed.proj
        self.vision = vision
        self.vision.patch_embed = nn.Identity()  # it is given patches that are projected already
        self.vision.patch_embed.proj = convolution
        self.project = PatchProjection(convolution, processor)
        delegate_attention(vision)
        self._config = config
        self._positions = lru_cache(_REMEMBERED_GRIDS)(
            partial(_positions, vision, config.spatial_merge_size)
        )
        self._device, self._dtype = convolution.weight.device, convolution.weight.dtype
        self.stream = DeviceStream(self._device)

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
        taps = self._run_vision(segments, self.split_multiple(kind), self.project)
        counts = [self.num_embeddings(kind, segment.shape) for segment in segments]
        return list(torch.cat(taps, dim=1).split(counts))

    def _run_vision(
        self, segments: Sequence[Tensor], group: int, project: "PatchProjection"
    ) -> list[Tensor]:
        """The encoder's output, and then its deepstack outputs. `group` frames make a patch."""
        patch = self._config.patch_size
        grids = [(len(s) // group, s.shape[1] // patch, s.shape[2] // patch) for s in segments]
        # One at a time: a whole pass's pixels, as floats, are too large for the allocator to reuse.
        patches = _joined([project(self._patches(segment, group)) for segment in segments])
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
        """Cut pixels into patches of (frame, y, x, channel), in the order that they are merged."""
        patch, merge = self._config.patch_size, self._config.spatial_merge_size
        down, across = (side // self._config.merged_patch_size for side in pixels.shape[1:3])
        shape = -1, group, down, merge, patch, across, merge, patch * 3
        ordered = (
            centred(upload(pixels, self._device)).reshape(shape).permute(0, 2, 5, 3, 6, 1, 4, 7)
        )
        # One copy both moves and converts them.
        patches = ordered.to(self._dtype, memory_format=torch.contiguous_format)
        return patches.view(-1, group * patch**2 * 3)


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


def centred(pixels: Tensor) -> Tensor:
    """From uint8 to int8, so that grey is zero."""
    return (pixels ^ _GREY).view(torch.int8)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


class PatchProjection(nn.Module):
    """The patch embedding as a matrix product, which is far faster than Conv3d.

    Its weights are put in the pixels' order and include the normalisation, so it takes `centred`
    pixels, which are exact in bfloat16. With pixels from 0 to 255, the rounded bias would have to
    cancel a large product, and grey patches would be ten times less exact.
    """

    def __init__(self, convolution: nn.Conv3d, processor: PatchProcessorConfig) -> None:
        super().__init__()
        weight, bias = convolution.weight.detach(), convolution.bias
        assert bias is not None
        mean = [each - _GREY / 255 for each in processor.image_mean]
        shift, std = torch.tensor([mean, processor.image_std], device=weight.device)
        by_frame = weight.movedim(1, -1).float() / std
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}
        # An image counts as a group of equal frames, so it needs the sum of the frames' weights.
        for exact in (by_frame, by_frame.sum(1)):
            rounded = exact.to(weight.dtype)
            shifted = bias.detach() - (rounded * shift).flatten(1).sum(1)
            self._layers[rounded[0].numel()] = shifted.to(weight.dtype), rounded.flatten(1).T

    def forward(self, patches: Tensor) -> Tensor:
        bias, weights = self._layers[patches.shape[1]]
        # Weights that were divided by 255 would be too small for float16.
        return torch.addmm(bias, patches, weights, alpha=1 / 255)
