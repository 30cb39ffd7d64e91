"""Janus's understanding tower and its aligner. The parts that generate images are not loaded."""

import torch
from torch import Tensor
from transformers import JanusConfig, JanusVisionModel
from transformers.models.janus.modeling_janus import JanusVisionAlignerMLP

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.janus import config
from omnipipe.families.weights.loading import load
from omnipipe.families.weights.pixels import Normaliser
from omnipipe.families.weights.tile_towers import TileTowers


def whole_config(checkpoint: Checkpoint) -> JanusConfig:
    whole = JanusConfig(**checkpoint.json("config.json"))
    # The class's default ties the head, though the published checkpoints have their own.
    whole.tie_word_embeddings = whole.text_config.tie_word_embeddings
    return whole


class Towers(TileTowers):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        super().__init__(
            model.vision_config.image_size,
            model.vision_config.rows,
            model.text_config.hidden_size,
            Normaliser(processor.image_mean, processor.image_std, device, dtype),
        )
        vision = whole_config(checkpoint).vision_config
        self._vision = load(
            lambda: JanusVisionModel(vision), checkpoint, "model.vision_model", device, dtype
        )
        self._aligner = load(
            lambda: JanusVisionAlignerMLP(vision), checkpoint, "model.aligner", device, dtype
        )

    def _see(self, tiles: Tensor) -> Tensor:
        rows: Tensor = self._aligner(self._vision(tiles).last_hidden_state)
        return rows
