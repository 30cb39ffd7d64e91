"""SmolVLM's one tower. A video's frame is a tile like any other."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import SmolVLMConfig
from transformers.models.smolvlm.modeling_smolvlm import SmolVLMConnector, SmolVLMVisionTransformer

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.loading import load
from omnipipe.families.pixels import Normaliser
from omnipipe.families.smolvlm import config
from omnipipe.protocol.prompt import Kind


def whole_config(checkpoint: Checkpoint) -> SmolVLMConfig:
    # The published configs' padding id is outside the vocabulary, and nothing here pads.
    return SmolVLMConfig(**checkpoint.json("config.json") | {"pad_token_id": None})


class Towers:
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        side = model.vision_config.image_size
        self._tile = (side, side, 3)
        self._tile_rows = model.tile_rows
        self._width = model.text_config.hidden_size
        self._normalise = Normaliser(processor.image_mean, processor.image_std, device, dtype)

        whole = whole_config(checkpoint)
        self._vision = load(
            lambda: SmolVLMVisionTransformer(whole.vision_config),
            checkpoint,
            "model.vision_model",
            device,
            dtype,
        )
        self._connector = load(
            lambda: SmolVLMConnector(whole), checkpoint, "model.connector", device, dtype
        )

    def width(self, kind: Kind) -> int:
        return self._width

    def rows(self, kind: Kind, shape: tuple[int, ...]) -> int:
        if kind == "audio":
            raise ValueError("SmolVLM has no tower for audio")
        if shape[1:] != self._tile:
            raise ValueError(f"SmolVLM takes tiles of {self._tile}, not {kind} data of {shape}")
        return shape[0] * self._tile_rows

    def grain(self, kind: Kind) -> int:
        return 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        return {"image": (1, *self._tile), "video": (1, *self._tile)}

    def largest_picture(self) -> tuple[int, ...]:
        return (1, *self._tile)

    @torch.inference_mode()
    def encode(self, kind: Kind, pieces: Sequence[Tensor]) -> list[Tensor]:
        tiles = self._normalise(torch.cat(list(pieces))).permute(0, 3, 1, 2)
        rows = self._connector(self._vision(tiles).last_hidden_state).flatten(0, 1)
        counts = [len(piece) * self._tile_rows for piece in pieces]
        return [part.to("cpu", copy=True) for part in rows.split(counts)]
