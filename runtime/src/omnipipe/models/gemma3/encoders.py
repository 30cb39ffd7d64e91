"""Gemma 3's one encoder, SigLIP, and the projector that pools its patches."""

import torch
from torch import Tensor
from transformers import Gemma3Config, SiglipVisionModel
from transformers.models.gemma3.modeling_gemma3 import Gemma3MultiModalProjector

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import load, prefix_in
from omnipipe.models.gemma3 import config
from omnipipe.protocol.prompt import Kind

_VISION = (
    *("vision_tower.vision_model", "vision_tower"),
    *("model.vision_tower.vision_model", "model.vision_tower"),
)
_PROJECTOR = ("multi_modal_projector", "model.multi_modal_projector")


def whole_config(checkpoint: Checkpoint) -> Gemma3Config:
    whole = Gemma3Config(**checkpoint.json("config.json"))
    whole.vision_config.vision_use_head = False
    return whole


class Gemma3Encoders(TileEncoders):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        super().__init__(
            model.vision_config.image_size,
            model.mm_tokens_per_image,
            model.text_config.hidden_size,
            Normaliser(processor.image_mean, processor.image_std, device, dtype),
        )
        whole = whole_config(checkpoint)
        vision, projector = (prefix_in(checkpoint, each) for each in (_VISION, _PROJECTOR))
        self._vision = load(
            lambda: SiglipVisionModel(whole.vision_config), checkpoint, vision, device, dtype
        )
        self._projector = load(
            lambda: Gemma3MultiModalProjector(whole), checkpoint, projector, device, dtype
        )

    def _encode_tiles(self, kind: Kind, tiles: Tensor) -> Tensor:
        embeddings: Tensor = self._projector(self._vision(tiles).last_hidden_state)
        return embeddings
