"""Qwen3-Omni's vision and audio encoders."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import gelu
from transformers import Qwen3OmniMoeThinkerConfig
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
    Qwen3OmniMoeAudioEncoder,
    Qwen3OmniMoeVisionEncoder,
)

from omnipipe.models.common.attention import delegate_attention, one_sequence, padded_windows
from omnipipe.models.common.device import upload
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.encoders import PatchEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.qwen3_omni import config
from omnipipe.protocol.prompt import Kind

VISION = "thinker.visual"
AUDIO = "thinker.audio_tower"


class Qwen3OmniEncoders(PatchEncoders):
    def __init__(self, loader: ModuleLoader) -> None:
        thinker = config.thinker(loader.checkpoint)
        self._audio_config = thinker.audio_config
        self._hidden_size = thinker.text_config.hidden_size
        whole = Qwen3OmniMoeThinkerConfig(**loader.checkpoint.json("config.json")["thinker_config"])
        vision = loader.load(
            lambda: Qwen3OmniMoeVisionEncoder(whole.vision_config), VISION, whole=True
        )
        super().__init__(vision, thinker.vision_config, image_processor(loader.checkpoint))
        self.audio = loader.load(
            lambda: Qwen3OmniMoeAudioEncoder(whole.audio_config), AUDIO, whole=True
        )
        delegate_attention(self.audio)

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
        if kind != "audio":
            return super()._encode(kind, segments)
        # These are the steps of transformers' `forward`, which waits for the device in each layer.
        audio, count = self.audio, self._audio_config.num_embeddings
        counts = [count(len(segment)) for segment in segments]
        window = count(self._audio_config.n_window_infer)
        lengths = [min(window, total - at) for total in counts for at in range(0, total, window)]
        attend = padded_windows(lengths, self._device)
        hidden = self._convolve(segments)
        for layer in audio.layers:
            (hidden,) = layer(hidden, one_sequence(len(hidden)), attend=attend)
        return list(audio.proj2(audio.act(audio.proj1(audio.ln_post(hidden)))).split(counts))

    def _convolve(self, clips: Sequence[Tensor]) -> Tensor:
        """From log-mel frames to the first layer's input, a chunk of frames at a time."""
        audio, config = self.audio, self._audio_config
        chunks = [chunk for clip in clips for chunk in clip.split(config.chunk)]
        padded = torch.zeros(len(chunks), 1, config.num_mel_bins, config.chunk)
        for target, chunk in zip(padded, chunks, strict=True):
            target[0, :, : len(chunk)] = chunk.T
        counts = torch.tensor([config.num_embeddings(len(chunk)) for chunk in chunks])
        real = torch.arange(config.num_embeddings(config.chunk)) < counts[:, None]
        kept = upload(real.flatten().nonzero()[:, 0], self._device)
        # Alone, a clip shorter than a chunk is not padded, so its convolutions see zeros past its
        # end. Zeroing those columns gives it the same embeddings in a batch.
        lengths = [len(clip) for clip in clips for _ in range(0, len(clip), config.chunk)]
        ends = upload(torch.tensor(lengths), self._device)[:, None, None, None]
        hidden: Tensor = upload(padded, self._device).to(audio.conv_out.weight.dtype)
        for convolution in (audio.conv2d1, audio.conv2d2, audio.conv2d3):
            hidden, ends = gelu(convolution(hidden)), (ends + 1) // 2
            hidden.masked_fill_(torch.arange(hidden.shape[-1], device=self._device) >= ends, 0)
        hidden = audio.conv_out(hidden.permute(0, 3, 1, 2).flatten(2))
        hidden += audio.positional_embedding(hidden.shape[1]).to(hidden.dtype)
        return hidden.flatten(0, 1)[kept]
