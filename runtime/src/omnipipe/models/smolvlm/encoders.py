"""SmolVLM's one encoder. A video's frame is a tile like any other."""

from transformers import SmolVLMConfig
from transformers.models.smolvlm.modeling_smolvlm import SmolVLMConnector, SmolVLMVisionTransformer

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.smolvlm import config


def whole_config(checkpoint: Checkpoint) -> SmolVLMConfig:
    # The published configs' padding id is outside the vocabulary, and nothing here pads.
    return SmolVLMConfig(**checkpoint.json("config.json") | {"pad_token_id": None})


class SmolVLMEncoders(TileEncoders):
    def __init__(self, loader: ModuleLoader) -> None:
        model, processor = config.model(loader.checkpoint), config.processor(loader.checkpoint)
        side, width = model.vision_config.image_size, model.text_config.hidden_size
        super().__init__(loader, side, model.tile_embeddings, width, processor)

        whole = whole_config(loader.checkpoint)
        self._vision = loader.load(
            lambda: SmolVLMVisionTransformer(whole.vision_config), "model.vision_model", whole=True
        )
        self._projector = loader.load(
            lambda: SmolVLMConnector(whole), "model.connector", whole=True
        )
