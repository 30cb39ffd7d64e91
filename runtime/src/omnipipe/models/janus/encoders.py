"""Janus's understanding encoder and its aligner. The parts that generate images are not loaded."""

import torch
from torch import Tensor
from transformers import JanusConfig, JanusVisionModel
from transformers.models.janus.modeling_janus import JanusVisionAlignerMLP

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import load
from omnipipe.models.janus import config
from omnipipe.protocol.prompt import Kind


def whole_config(checkpoint: Checkpoint) -> JanusConfig:
    whole = JanusConfig(**checkpoint.json("config.json"))
    # The class's default ties the head, though the published checkpoints have their own.
    whole.tie_word_embeddings = whole.text_config.tie_word_embeddings
    return whole


class JanusEncoders(TileEncoders):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        super().__init__(
            model.vision_config.image_size,
            model.vision_config.num_embeddings,
            model.text_config.hidden_size,
            Normaliser(processor.image_mean, processor.image_std, device, dtype),
        )
        vision = whole_config(checkpoint).vision_config
        self._vision = load(
            lambda: JanusVisionModel(vision),
            checkpoint,
            "model.vision_model",
            device,
            dtype,
            whole=True,
        )
        self._aligner = load(
            lambda: JanusVisionAlignerMLP(vision),
            checkpoint,
            "model.aligner",
            device,
            dtype,
            whole=True,
        )

    def _encode_tiles(self, kind: Kind, tiles: Tensor) -> Tensor:
        embeddings: Tensor = self._aligner(self._vision(tiles).last_hidden_state)
        return embeddings
