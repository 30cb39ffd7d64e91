"""Janus's understanding encoder and its aligner. The parts that generate images are not loaded."""

from transformers import JanusConfig, JanusVisionModel
from transformers.models.janus.modeling_janus import JanusVisionAlignerMLP

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.janus import config


def whole_config(checkpoint: Checkpoint) -> JanusConfig:
    whole = JanusConfig(**checkpoint.json("config.json"))
    # The class's default ties the head, though the published checkpoints have their own.
    whole.tie_word_embeddings = whole.text_config.tie_word_embeddings
    return whole


class JanusEncoders(TileEncoders):
    def __init__(self, loader: ModuleLoader) -> None:
        model, processor = config.model(loader.checkpoint), config.processor(loader.checkpoint)
        side, width = model.vision_config.image_size, model.text_config.hidden_size
        super().__init__(loader, side, model.vision_config.patches, width, processor)
        vision = whole_config(loader.checkpoint).vision_config
        self._vision = loader.load(
            lambda: JanusVisionModel(vision), "model.vision_model", whole=True
        )
        self._projector = loader.load(
            lambda: JanusVisionAlignerMLP(vision), "model.aligner", whole=True
        )
