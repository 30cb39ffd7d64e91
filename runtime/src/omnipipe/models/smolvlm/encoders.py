"""SmolVLM's one encoder. A video's frame is a tile like any other."""

import torch
from torch import Tensor
from transformers import SmolVLMConfig
from transformers.models.smolvlm.modeling_smolvlm import SmolVLMConnector, SmolVLMVisionTransformer

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import load
from omnipipe.models.smolvlm import config
from omnipipe.protocol.prompt import Kind


def whole_config(checkpoint: Checkpoint) -> SmolVLMConfig:
    # The published configs' padding id is outside the vocabulary, and nothing here pads.
    return SmolVLMConfig(**checkpoint.json("config.json") | {"pad_token_id": None})


class SmolVLMEncoders(TileEncoders):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        super().__init__(
            model.vision_config.image_size,
            model.tile_embeddings,
            model.text_config.hidden_size,
            Normaliser(processor.image_mean, processor.image_std, device, dtype),
        )

        whole = whole_config(checkpoint)
        self._vision = load(
            lambda: SmolVLMVisionTransformer(whole.vision_config),
            checkpoint,
            "model.vision_model",
            device,
            dtype,
            whole=True,
        )
        self._connector = load(
            lambda: SmolVLMConnector(whole),
            checkpoint,
            "model.connector",
            device,
            dtype,
            whole=True,
        )

    def _encode_tiles(self, kind: Kind, tiles: Tensor) -> Tensor:
        embeddings: Tensor = self._connector(self._vision(tiles).last_hidden_state)
        return embeddings
