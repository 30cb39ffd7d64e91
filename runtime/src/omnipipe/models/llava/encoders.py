"""LLaVA's one encoder, and putting its embeddings in the order that the language model reads them."""

import copy
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers import CONFIG_MAPPING, AutoModel, PreTrainedConfig
from transformers.models.llava.modeling_llava import LlavaMultiModalProjector
from transformers.models.llava_next_video.modeling_llava_next_video import LlavaNextVideoPooler

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.models.common.weights.loading import M, load, load_tensor, prefix_in
from omnipipe.models.interfaces import Arrangement
from omnipipe.models.llava import config
from omnipipe.models.llava.config import Next, NextVideo, OneVision
from omnipipe.models.llava.tile_layout import ENDED, Mosaic
from omnipipe.protocol.prompt import Kind


def whole_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    settings = copy.deepcopy(checkpoint.json("config.json"))
    whole: PreTrainedConfig = CONFIG_MAPPING[settings["model_type"]](**settings)
    return whole


class LlavaEncoders:
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        self._model = model = config.model(checkpoint)
        self._tile = (model.side, model.side, 3)
        images = config.image_processor(checkpoint)
        watches = isinstance(model, NextVideo | OneVision)
        videos = config.video_processor(checkpoint) if watches else images
        self._normalisers = {
            kind: Normaliser(processor.image_mean, processor.image_std, device, dtype)
            for kind, processor in (("image", images), ("video", videos))
        }

        def part(build: Callable[[], M], *names: str) -> M:
            prefixes = [start + name for name in names for start in ("", "model.")]
            return load(build, checkpoint, prefix_in(checkpoint, prefixes), device, dtype)

        whole = whole_config(checkpoint)
        self._layers = _feature_layers(whole)
        self._vision = part(
            lambda: _tower(whole.vision_config, max(self._layers)),
            "vision_tower.vision_model",
            "vision_tower",
        )
        self._projector = part(lambda: LlavaMultiModalProjector(whole), "multi_modal_projector")
        if isinstance(model, NextVideo):
            self._pooler = part(lambda: LlavaNextVideoPooler(whole), "vision_resampler")
        if isinstance(model, Next):
            name = prefix_in(checkpoint, ("image_newline", "model.image_newline"))
            self._newline = load_tensor((self.width("image"),), checkpoint, name, device, dtype)

    def width(self, kind: Kind) -> int:
        return self._model.text_config.hidden_size

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        if kind == "audio":
            raise ValueError("LLaVA has no tower for audio")
        if shape[1:] != self._tile:
            raise ValueError(f"LLaVA takes tiles of {self._tile}, not {kind} data of {shape}")
        return shape[0] * (self._model.tile_rows if kind == "image" else self._model.frame_rows)

    def num_arranged_embeddings(
        self, kind: Kind, shape: tuple[int, ...], arrangement: Arrangement
    ) -> int:
        if isinstance(model := self._model, Next):
            if arrangement == ENDED:
                return self.num_embeddings(kind, shape) + 1
            if kind == "image" and len(arrangement) == len(Mosaic._fields):
                mosaic = Mosaic(*arrangement)
                if mosaic.fits(shape[0], model):
                    return mosaic.num_embeddings(model)
        raise ValueError(f"this LLaVA cannot arrange {kind} data of {shape} as {arrangement}")

    def split_multiple(self, kind: Kind) -> int:
        return 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        return {"image": (1, *self._tile), "video": (1, *self._tile)}

    def largest_picture(self) -> tuple[int, ...]:
        return (
            1 + max((grid.merged_patches for grid in self._model.grids), default=0),
            *self._tile,
        )

    @torch.inference_mode()
    def encode(self, kind: Kind, pieces: Sequence[Tensor]) -> list[Tensor]:
        pixels = self._normalisers[kind](torch.cat(list(pieces))).permute(0, 3, 1, 2)
        features = self._features(pixels)[:, self._model.skipped_rows :]
        rows = self._projector(features) if kind == "image" else self._frames(features)
        return list(
            rows.flatten(0, 1).split([self.num_embeddings(kind, piece.shape) for piece in pieces])
        )

    @torch.inference_mode()
    def arrange(self, kind: Kind, rows: Tensor, arrangement: Arrangement) -> Tensor:
        if arrangement == ENDED:
            return self._ended(rows[None])[0]
        mosaic, patches = Mosaic(*arrangement), self._model.patches
        whole, grid = rows[: patches**2], rows[patches**2 :]
        grid = grid.view(mosaic.down, mosaic.across, patches, patches, -1).transpose(1, 2)
        lines = grid.flatten(2, 3).flatten(0, 1)
        for axis, kept in enumerate((mosaic.kept_lines, mosaic.kept_columns)):
            lines = lines.narrow(axis, (lines.shape[axis] - kept) // 2, kept)
        if lines.shape[:2] != (mosaic.lines, mosaic.columns):
            lines = _scaled(lines[None], mosaic.lines, mosaic.columns)[0]
        return torch.cat([whole, self._ended(lines).flatten(0, 1)])

    def _features(self, pixels: Tensor) -> Tensor:
        if len(self._layers) == 1:  # without holding on to every layer's output
            features: Tensor = self._vision(pixels).last_hidden_state
            return features
        states = self._vision(pixels, output_hidden_states=True).hidden_states
        return torch.cat([states[layer] for layer in self._layers], dim=-1)

    def _frames(self, features: Tensor) -> Tensor:
        model = self._model
        rows: Tensor
        if isinstance(model, NextVideo):
            rows = self._projector(self._pooler(features))
            return rows
        rows = self._projector(features)
        if isinstance(model, OneVision):
            side = math.isqrt(model.frame_rows)
            return _scaled(rows.unflatten(1, (model.patches, -1)), side, side).flatten(1, 2)
        return self._ended(rows) if isinstance(model, Next) else rows

    def _ended(self, lines: Tensor) -> Tensor:
        return torch.cat([lines, self._newline.expand(len(lines), 1, -1)], dim=1)


def _feature_layers(whole: PreTrainedConfig) -> list[int]:
    """How many of the encoder's layers come before each set of features."""
    layers = whole.vision_feature_layer
    depths = range(whole.vision_config.num_hidden_layers + 1)
    return [depths[layer] for layer in (layers if isinstance(layers, list) else [layers])]


def _tower(vision: PreTrainedConfig, depth: int) -> nn.Module:
    """Only as much of it as LLaVA reads."""
    vision = copy.deepcopy(vision)
    vision.update({"num_hidden_layers": depth, "vision_use_head": False})
    tower: nn.Module = AutoModel.from_config(vision, trust_remote_code=False)
    tower.post_layernorm = nn.Identity()
    return tower


def _scaled(pictures: Tensor, lines: int, columns: int) -> Tensor:
    """Of (pictures, lines, columns, width), before and after."""
    planes = pictures.movedim(-1, 1)
    scaled: Tensor = nn.functional.interpolate(planes, (lines, columns), mode="bilinear")
    return scaled.movedim(1, -1)
