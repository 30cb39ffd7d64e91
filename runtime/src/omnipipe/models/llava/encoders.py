"""LLaVA's one encoder, and the order in which the language model reads its embeddings."""

import copy
import math

import torch
from torch import Tensor, nn
from transformers import CONFIG_MAPPING, AutoModel, PreTrainedConfig
from transformers.models.llava.modeling_llava import LlavaMultiModalProjector
from transformers.models.llava_next_video.modeling_llava_next_video import LlavaNextVideoPooler

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.tiles.encoders import TileEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.interfaces import Arrangement
from omnipipe.models.llava import config
from omnipipe.models.llava.config import Next, NextVideo, OneVision
from omnipipe.models.llava.tile_layout import ENDED, Mosaic
from omnipipe.protocol.prompt import Kind


def whole_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    settings = copy.deepcopy(checkpoint.json("config.json"))
    whole: PreTrainedConfig = CONFIG_MAPPING[settings["model_type"]](**settings)
    return whole


class LlavaEncoders(TileEncoders):
    def __init__(self, loader: ModuleLoader) -> None:
        self._model = model = config.model(loader.checkpoint)
        images = config.image_processor(loader.checkpoint)
        watches = isinstance(model, NextVideo | OneVision)
        videos = config.video_processor(loader.checkpoint) if watches else images
        width = model.text_config.hidden_size
        super().__init__(loader, model.side, model.tile_embeddings, width, images, videos)
        whole = whole_config(loader.checkpoint)
        self._layers = _feature_layers(whole)
        self._vision = loader.load(
            lambda: _truncated_encoder(whole.vision_config, max(self._layers)),
            *_either_layout("vision_tower.vision_model", "vision_tower"),
        )
        self._projector = loader.load(
            lambda: LlavaMultiModalProjector(whole), *_either_layout("multi_modal_projector")
        )
        if isinstance(model, NextVideo):
            prefixes = _either_layout("vision_resampler")
            self._pooler = loader.load(lambda: LlavaNextVideoPooler(whole), *prefixes)
        if isinstance(model, Next):
            self._newline = loader.load_tensor((width,), *_either_layout("image_newline"))

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        count = super().num_embeddings(kind, shape)
        return shape[0] * self._model.frame_embeddings if kind == "video" else count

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

    def _encode_tiles(self, kind: Kind, tiles: Tensor) -> Tensor:
        features = self._features(tiles)[:, self._model.skipped_embeddings :]
        embeddings: Tensor = (
            self._projector(features) if kind == "image" else self._frames(features)
        )
        return embeddings

    @torch.inference_mode()
    def arrange(self, kind: Kind, embeddings: Tensor, arrangement: Arrangement) -> Tensor:
        if arrangement == ENDED:
            return self._with_newlines(embeddings[None])[0]
        mosaic, patches = Mosaic(*arrangement), self._model.patches
        whole, grid = embeddings[: patches**2], embeddings[patches**2 :]
        grid = grid.view(mosaic.down, mosaic.across, patches, patches, -1).transpose(1, 2)
        lines = grid.flatten(2, 3).flatten(0, 1)
        for axis, kept in enumerate((mosaic.kept_lines, mosaic.kept_columns)):
            lines = lines.narrow(axis, (lines.shape[axis] - kept) // 2, kept)
        if lines.shape[:2] != (mosaic.lines, mosaic.columns):
            lines = _scaled(lines[None], mosaic.lines, mosaic.columns)[0]
        return torch.cat([whole, self._with_newlines(lines).flatten(0, 1)])

    def _features(self, pixels: Tensor) -> Tensor:
        if len(self._layers) == 1:  # without holding on to every layer's output
            features: Tensor = self._vision(pixels).last_hidden_state
            return features
        states = self._vision(pixels, output_hidden_states=True).hidden_states
        return torch.cat([states[layer] for layer in self._layers], dim=-1)

    def _frames(self, features: Tensor) -> Tensor:
        model = self._model
        if isinstance(model, NextVideo):
            pooled: Tensor = self._projector(self._pooler(features))
            return pooled
        embeddings: Tensor = self._projector(features)
        if isinstance(model, OneVision):
            side = math.isqrt(model.frame_embeddings)
            return _scaled(embeddings.unflatten(1, (model.patches, -1)), side, side).flatten(1, 2)
        return self._with_newlines(embeddings) if isinstance(model, Next) else embeddings

    def _with_newlines(self, lines: Tensor) -> Tensor:
        return torch.cat([lines, self._newline.expand(len(lines), 1, -1)], dim=1)


def _either_layout(*names: str) -> list[str]:
    """Each as it is published, and as transformers saves it."""
    return [start + name for name in names for start in ("", "model.")]


def _feature_layers(whole: PreTrainedConfig) -> list[int]:
    """How many of the encoder's layers come before each set of features."""
    layers = whole.vision_feature_layer
    depths = range(whole.vision_config.num_hidden_layers + 1)
    return [depths[layer] for layer in (layers if isinstance(layers, list) else [layers])]


def _truncated_encoder(vision: PreTrainedConfig, depth: int) -> nn.Module:
    """The vision encoder without the layers after the last one that LLaVA reads."""
    vision = copy.deepcopy(vision)
    vision.update({"num_hidden_layers": depth, "vision_use_head": False})
    encoder: nn.Module = AutoModel.from_config(vision, trust_remote_code=False)
    encoder.post_layernorm = nn.Identity()
    return encoder


def _scaled(pictures: Tensor, lines: int, columns: int) -> Tensor:
    """Resize a tensor of shape (pictures, lines, columns, width)."""
    planes = pictures.movedim(-1, 1)
    scaled: Tensor = nn.functional.interpolate(planes, (lines, columns), mode="bilinear")
    return scaled.movedim(1, -1)
