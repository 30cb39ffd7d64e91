"""Qwen3-Omni's vision and audio encoders."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import Qwen3OmniMoeThinkerConfig
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
    Qwen3OmniMoeAudioEncoder,
    Qwen3OmniMoeVisionEncoder,
)

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.encoders import PatchEncoders
from omnipipe.models.common.weights.loading import load
from omnipipe.models.qwen3_omni import config
from omnipipe.protocol.prompt import Kind

VISION = "thinker.visual"
AUDIO = "thinker.audio_tower"


class Qwen3OmniEncoders(PatchEncoders):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        thinker = config.thinker(checkpoint)
        self._audio_config = thinker.audio_config
        self._hidden_size = thinker.text_config.hidden_size
        whole = Qwen3OmniMoeThinkerConfig(**checkpoint.json("config.json")["thinker_config"])
        vision = load(
            lambda: Qwen3OmniMoeVisionEncoder(whole.vision_config),
            checkpoint,
            VISION,
            device,
            dtype,
        )
        super().__init__(vision, thinker.vision_config, image_processor(checkpoint))
        self.audio = load(
            lambda: Qwen3OmniMoeAudioEncoder(whole.audio_config), checkpoint, AUDIO, device, dtype
        )

    def width(self, kind: Kind) -> int:
        return self._hidden_size if kind == "audio" else super().width(kind)

    def num_embeddings(self, kind: Kind, shape: tuple[int, ...]) -> int:
        if kind != "audio":
            return super().num_embeddings(kind, shape)
        bins = self._audio_config.num_mel_bins
        if shape[1:] != (bins,):
            raise ValueError(f"Qwen3-Omni takes audio of (frames, {bins}), not {shape}")
        return self._audio_config.num_embeddings(shape[0])

    def split_multiple(self, kind: Kind) -> int:
        return (
            self._audio_config.n_window_infer if kind == "audio" else super().split_multiple(kind)
        )

    def warm_up_shapes(self) -> dict[Kind, tuple[int, ...]]:
        sound = self._audio_config.chunk, self._audio_config.num_mel_bins
        return {**super().warm_up_shapes(), "audio": sound}

    def _encode(self, kind: Kind, segments: Sequence[Tensor]) -> list[Tensor]:
        return self._encode_audio(segments) if kind == "audio" else super()._encode(kind, segments)

    def _encode_audio(self, segments: Sequence[Tensor]) -> list[Tensor]:
        # In a batch, a clip shorter than a chunk would be padded, which changes its last embedding.
        long = [segment for segment in segments if len(segment) >= self._audio_config.chunk]
        batched = iter(self._hear_together(long) if long else ())
        return [
            next(batched)
            if len(segment) >= self._audio_config.chunk
            else self._hear_together([segment])[0]
            for segment in segments
        ]

    def _hear_together(self, segments: Sequence[Tensor]) -> list[Tensor]:
        lengths = [len(segment) for segment in segments]
        heard = self.audio(
            torch.cat(list(segments)).to(self._device).T,
            feature_lens=torch.tensor(lengths, device=self._device),
        )
        return list(
            heard.last_hidden_state.split([self._audio_config.num_embeddings(n) for n in lengths])
        )
