"""Gemma 3's one encoder, SigLIP, and the projector that pools its patches."""

from transformers import Gemma3Config, SiglipVisionModel
from transformers.models.gemma3.modeling_gemma3 import Gemma3MultiModalProjector

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.gemma3 import config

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
    def __init__(self, loader: ModuleLoader) -> None:
        model, processor = config.model(loader.checkpoint), config.processor(loader.checkpoint)
        side, width = model.vision_config.image_size, model.text_config.hidden_size
        super().__init__(loader, side, model.mm_tokens_per_image, width, processor)
        whole = whole_config(loader.checkpoint)
        self._vision = loader.load(lambda: SiglipVisionModel(whole.vision_config), *_VISION)
        self._projector = loader.load(lambda: Gemma3MultiModalProjector(whole), *_PROJECTOR)
