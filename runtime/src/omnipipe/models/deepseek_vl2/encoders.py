"""DeepSeek-VL2's encoder and projector as SGLang has them, and the order of their embeddings."""

from typing import Any

import torch
from msgspec import structs
from sglang.srt.configs.deepseekvl2 import DeepseekVL2MlpProjectorConfig
from sglang.srt.models.deepseek_vl2 import DeepseekVL2MlpProjector
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.deepseek_vl2 import config
from omnipipe.models.interfaces import Arrangement
from omnipipe.protocol.prompt import Kind


class Parts(nn.Module):
    """Everything but the language model, under the checkpoint's names."""

    def __init__(self, vision: config.DeepseekVL2VisionConfig, projector: Any) -> None:
        super().__init__()
        # SGLang asks timm for this at the published size, with a pooling head that never runs.
        self.vision = VisionTransformer(
            img_size=vision.image_size,
            patch_size=vision.patch_size,
            embed_dim=vision.width,
            depth=vision.layers,
            num_heads=vision.heads,
            mlp_ratio=vision.mlp_ratio,
            class_token=False,
            global_pool="",
            num_classes=0,
            dynamic_img_size=True,
            dynamic_img_pad=True,
        )
        self.projector = DeepseekVL2MlpProjector(projector)
        self.image_newline = nn.Parameter(torch.empty(projector.n_embed))
        self.view_seperator = nn.Parameter(torch.empty(projector.n_embed))  # sic


class DeepseekVL2Encoders(TileEncoders):
    """An image's arrangement is its grid, across and down. A frame is a grid of one tile."""

    def __init__(self, loader: ModuleLoader) -> None:
        checkpoint = loader.checkpoint
        self._model, processor = config.model(checkpoint), config.processor(checkpoint)
        vision = self._model.vision_config
        pixels = max(width * height for width, height in processor.candidate_resolutions)
        self._most_tiles = 1 + pixels // vision.image_size**2
        given = checkpoint.json("config.json").get("projector_config", {})
        projector = DeepseekVL2MlpProjectorConfig(**given)
        self.parts = loader.load(lambda: Parts(vision, projector), "")

        if not processor.normalize:
            processor = structs.replace(processor, image_mean=(0, 0, 0), image_std=(1, 1, 1))
        per_tile = self._model.tile_lines**2
        super().__init__(loader, vision.image_size, per_tile, projector.n_embed, processor)

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        embeddings = super().num_embeddings(kind, shape)
        return shape[0] * self._model.num_embeddings(1, 1) if kind == "video" else embeddings

    def num_arranged_embeddings(
        self, kind: Kind, shape: tuple[int, ...], arrangement: Arrangement
    ) -> int:
        if kind == "image" and len(arrangement) == 2 and min(arrangement) > 0:
            across, down = arrangement
            tiles = 1 if across == down == 1 else 1 + across * down
            if shape[0] == tiles <= self._most_tiles:
                return self._model.num_embeddings(across, down)
        raise ValueError(f"this model cannot arrange {kind} data of {shape} as {arrangement}")

    @torch.inference_mode()
    def arrange(self, kind: Kind, embeddings: Tensor, arrangement: Arrangement) -> Tensor:
        across, down = arrangement
        whole, grid = embeddings[: self._per_tile], embeddings[-across * down * self._per_tile :]
        views = [self._as_lines(whole, 1), self._as_lines(grid, across)]
        first, last = views if self._model.global_view_pos == "head" else reversed(views)
        return torch.cat([first, self.parts.view_seperator[None], last])

    def _encode_tiles(self, kind: Kind, tiles: Tensor) -> Tensor:
        embeddings: Tensor = self.parts.projector(self.parts.vision.forward_features(tiles))
        if kind == "video":
            return torch.stack([self.arrange(kind, frame, (1, 1)) for frame in embeddings])
        return embeddings

    def _as_lines(self, embeddings: Tensor, across: int) -> Tensor:
        """Reorder from tile by tile to line by line, and end each line with a newline."""
        side, width = self._model.tile_lines, self._width
        lines = embeddings.view(-1, across, side, side, width).transpose(1, 2)
        lines = lines.reshape(-1, across * side, width)
        ends = self.parts.image_newline.expand(len(lines), 1, width)
        return torch.cat([lines, ends], 1).flatten(0, 1)
