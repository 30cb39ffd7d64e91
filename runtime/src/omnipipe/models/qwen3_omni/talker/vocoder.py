"""code2wav a few frames at a time, giving the samples of one whole pass."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import DynamicCache, Qwen3OmniMoeCode2Wav
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
    Qwen3OmniMoeCausalConvNet,
    Qwen3OmniMoeCausalTransConvNet,
)


class Qwen3OmniVocoder:
    """The transformer keeps its KV, and the convolutions run again over all that they can reach."""

    def __init__(self, code2wav: Qwen3OmniMoeCode2Wav) -> None:
        self._model = code2wav
        self._stages = nn.Sequential(
            *(block for blocks in code2wav.upsample for block in blocks), *code2wav.decoder
        )
        self._context_frames = left_context(self._stages)
        self._cache = DynamicCache(config=code2wav.config)
        self._window: Tensor | None = None
        self._frames = 0
        self._samples = 0

    @torch.inference_mode()
    def extend(self, frames: NDArray[np.int32]) -> NDArray[np.float32]:
        model = self._model
        codes = torch.from_numpy(frames.T[None]).to(model.code_offset) + model.code_offset
        hidden = model.pre_transformer(
            inputs_embeds=model.code_embedding(codes).mean(1),
            past_key_values=self._cache,
            use_cache=True,
        ).last_hidden_state.mT
        if self._window is not None:
            hidden = torch.cat([self._window[..., -self._context_frames :], hidden], -1)
        self._window = hidden
        self._frames += len(frames)
        window_start = (self._frames - hidden.shape[-1]) * int(model.total_upsample)
        samples: Tensor = self._stages(hidden)[0, 0, self._samples - window_start :]
        self._samples += len(samples)
        return samples.clamp(-1, 1).float().cpu().numpy()


def left_context(stages: nn.Module) -> int:
    """How many frames back a sample can depend on.

    One is added because a window's last samples are only given with the next.
    """
    reach, steps_a_frame = 0.0, 1
    for module in stages.modules():
        if isinstance(module, Qwen3OmniMoeCausalTransConvNet):
            steps_a_frame *= module.conv.stride[0]
        elif isinstance(module, Qwen3OmniMoeCausalConvNet):
            reach += module.padding / steps_a_frame
    return math.ceil(reach) + 1
