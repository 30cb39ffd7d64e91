"""Gemma 4's vision and audio encoders, and the projections that the unified model has instead."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from transformers import AutoConfig, PreTrainedConfig
from transformers.models.gemma4 import modeling_gemma4 as gemma4
from transformers.models.gemma4_unified import modeling_gemma4_unified as unified

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.device import DeviceStream, upload
from omnipipe.models.common.normaliser import Normaliser
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.gemma4 import config
from omnipipe.protocol.prompt import Kind

_MOST_SIDE = 1120
"""In merged patches. The unified model has positions for no more, and the others for 3,413."""


def whole_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    whole: PreTrainedConfig = AutoConfig.for_model(**checkpoint.json("config.json"))
    return whole


def encoders(loader: ModuleLoader) -> "_Encoders":
    kind = UnifiedEncoders if config.model(loader.checkpoint).unified else Gemma4Encoders
    return kind(loader)


class _Encoders(ABC):
    """A pass runs once for each shape in it, so nothing is padded."""

    _frames_per_embedding: int

    def __init__(self, loader: ModuleLoader, bins: int) -> None:
        """`bins` is the width of a frame of sound; 0 for a size that does not hear."""
        self.stream = DeviceStream(loader.device)
        self._side = config.model(loader.checkpoint).vision_config.merged_patch_size
        self._width = config.dimensions(loader.checkpoint).hidden_size
        self._bins = bins
        # The encoder centres the pixels before it rounds them to its own precision.
        self._scale = Normaliser((0, 0, 0), (1, 1, 1), loader.device, torch.float32)

    @abstractmethod
    def _see(self, pixels: Tensor) -> Tensor:
        """From uint8 pictures of one size to all their embeddings."""

    @abstractmethod
    def _hear(self, clips: Tensor) -> Tensor:
        """From (clips, frames, bins) on the device to (clips, embeddings, width)."""

    def width(self, kind: Kind) -> int:
        return self._width

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        if kind == "audio":
            if not self._bins:
                raise ValueError("this size of Gemma 4 has no encoder for audio")
            if shape[1:] != (self._bins,):
                raise ValueError(f"Gemma 4 takes audio of (frames, {self._bins}), not {shape}")
            return -(-shape[0] // self._frames_per_embedding)
        side, most = self._side, self._side * _MOST_SIDE
        if shape[3:] != (3,) or any(each % side or each > most for each in shape[1:3]):
            raise ValueError(
                f"Gemma 4 takes {kind} data whose sides are multiples of {side} RGB pixels, "
                f"up to {most}, not {shape}"
            )
        return shape[0] * (shape[1] // side) * (shape[2] // side)

    def split_multiple(self, kind: Kind) -> int:
        return config.CLIP_EMBEDDINGS * self._frames_per_embedding if kind == "audio" else 1

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        picture = (1, 2 * self._side, 2 * self._side, 3)
        shapes: dict[Kind, tuple[int, ...]] = {"image": picture, "video": picture}
        if self._bins:
            shapes["audio"] = (24 * self._frames_per_embedding, self._bins)
        return shapes

    @torch.inference_mode()
    def encode(self, kind: Kind, segments: Sequence[Tensor]) -> list[Tensor]:
        # The last segment of a sound takes the remainder, so it can hold two clips.
        pieces = [piece for each in segments for piece in each.split(self.split_multiple(kind))]
        alike: defaultdict[torch.Size, list[int]] = defaultdict(list)
        for at, piece in enumerate(pieces):
            alike[piece.shape].append(at)
        encoded: dict[int, Tensor] = {}
        for places in alike.values():
            batch = torch.stack([pieces[at] for at in places])
            if kind == "audio":
                embeddings = self._hear(upload(batch, self.stream.device))
            else:
                embeddings = self._see(batch[:, 0])
            encoded.update(zip(places, embeddings.view(len(places), -1, self._width), strict=True))
        counts = [self.num_embeddings(kind, segment.shape) for segment in segments]
        return list(torch.cat([encoded[at] for at in range(len(pieces))]).split(counts))

    def _patches(self, pixels: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """Each picture's patches, row by row, and the x and y of each."""
        count, down, across = len(pixels), pixels.shape[1] // side, pixels.shape[2] // side
        patches = self._scale(pixels).reshape(count, down, side, across, side * 3).transpose(2, 3)
        places = torch.cartesian_prod(torch.arange(down), torch.arange(across)).flip(1)
        positions = upload(places, self.stream.device).expand(count, -1, -1)
        return patches.reshape(count, down * across, -1), positions


class Gemma4Encoders(_Encoders):
    _frames_per_embedding = config.FRAMES_PER_EMBEDDING

    def __init__(self, loader: ModuleLoader) -> None:
        whole = whole_config(loader.checkpoint)
        vision, audio, text = whole.vision_config, whole.audio_config, whole.text_config
        # transformers sizes the encoder's input by its first convolution's channels.
        super().__init__(loader, audio.subsampling_conv_channels[0] if audio else 0)
        part = partial(loader.load, whole=True)
        embedder = gemma4.Gemma4MultimodalEmbedder
        self._vision = part(lambda: gemma4.Gemma4VisionModel(vision), "model.vision_tower")
        self._embed_vision = part(lambda: embedder(vision, text), "model.embed_vision")
        self._patch_size: int = vision.patch_size
        if audio:
            self._audio = part(lambda: gemma4.Gemma4AudioModel(audio), "model.audio_tower")
            self._embed_audio = part(lambda: embedder(audio, text), "model.embed_audio")

    def _see(self, pixels: Tensor) -> Tensor:
        # The steps of transformers' `forward`, which would wait for the device to drop padding.
        vision, (patches, positions) = self._vision, self._patches(pixels, self._patch_size)
        padding = positions.new_zeros(positions.shape[:2], dtype=torch.bool)
        hidden = vision.patch_embedder(patches, positions, padding)
        hidden = vision.encoder(hidden, None, positions).last_hidden_state
        count = self.num_embeddings("image", (1, *pixels.shape[1:]))
        pooled, _ = vision.pooler(hidden, positions, padding, count)
        if vision.config.standardize:
            pooled = (pooled - vision.std_bias) * vision.std_scale
        embeddings: Tensor = self._embed_vision(pooled.to(hidden.dtype))
        return embeddings

    def _hear(self, clips: Tensor) -> Tensor:
        embeddings: Tensor = self._embed_audio(self._audio(clips).last_hidden_state)
        return embeddings


class UnifiedEncoders(_Encoders):
    _frames_per_embedding = 1

    def __init__(self, loader: ModuleLoader) -> None:
        whole = whole_config(loader.checkpoint)
        vision, audio, text = whole.vision_config, whole.audio_config, whole.text_config
        super().__init__(loader, audio.audio_embed_dim if audio else 0)
        embedder = unified.Gemma4UnifiedMultimodalEmbedder

        def patch_embedder() -> torch.nn.Module:
            module: torch.nn.Module = unified.Gemma4UnifiedVisionEmbedder(vision, text)
            module.multimodal_embedder = torch.nn.Identity()
            return module

        # Published checkpoints keep the two apart. transformers holds one inside the other.
        last = ("model.embed_vision.multimodal_embedder", "model.embed_vision")
        self._vision = loader.load(patch_embedder, "model.vision_embedder", "model.embed_vision")
        self._embed_vision = loader.load(lambda: embedder(vision, text), *last)
        if audio:
            self._embed_audio = loader.load(lambda: embedder(audio, text), "model.embed_audio")

    def _see(self, pixels: Tensor) -> Tensor:
        hidden = self._vision(*self._patches(pixels, self._side), return_dict=True).pooler_output
        embeddings: Tensor = self._embed_vision(hidden)
        return embeddings

    def _hear(self, clips: Tensor) -> Tensor:
        embeddings: Tensor = self._embed_audio(clips)
        return embeddings
