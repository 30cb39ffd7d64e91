"""MOSS-VL's vision encoder: Qwen3-VL's, with one merger for all the layers that it taps.

SGLang's copy needs its scheduler's process groups, so this is made of transformers' parts.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import Qwen3VLVisionConfig
from transformers.models.qwen3_vl.modeling_qwen3_vl import (
    Qwen3VLVisionModel,
    Qwen3VLVisionPatchMerger,
)

from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.encoders import PatchEncoders, PatchProjection
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.moss_vl import config
from omnipipe.models.moss_vl.hf_config import Config
from omnipipe.protocol.prompt import Kind

VISION = "model.visual"


class MossVLEncoders(PatchEncoders):
    def __init__(self, loader: ModuleLoader) -> None:
        checkpoint = loader.checkpoint
        vision = Config(**checkpoint.json("config.json")).vision_config
        trunk = loader.load(lambda: _trunk(vision), VISION)
        super().__init__(trunk, config.model(checkpoint).vision_config, image_processor(checkpoint))
        self.merger = loader.load(lambda: _merger(vision), f"{VISION}.merger")
        self._separator = loader.load_tensor((vision.out_hidden_size,), "model.separator_token")
        self._project_frames = PatchProjection(
            self.vision.patch_embed.proj, config.frames(checkpoint)
        )

    def width(self, kind: Kind) -> int:
        return len(self._separator)

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        return super().num_embeddings(kind, shape) + shape[0]  # and a separator for each frame

    def _encode(self, kind: Kind, segments: Sequence[Tensor]) -> list[Tensor]:
        project = self._project_frames if kind == "video" else self.project
        taps = zip(self.merger.norms, self._run_vision(segments, 1, project), strict=True)
        merged = self.merger(torch.cat([norm(tap) for norm, tap in taps], dim=1))
        parts = merged.split(
            [self.num_embeddings(kind, segment.shape) - len(segment) for segment in segments]
        )
        return [self._separated(part, len(p)) for part, p in zip(parts, segments, strict=True)]

    def _separated(self, merged: Tensor, frames: int) -> Tensor:
        separators = self._separator.expand(frames, 1, -1)
        return torch.cat([merged.unflatten(0, (frames, -1)), separators], dim=1).flatten(0, 1)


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
