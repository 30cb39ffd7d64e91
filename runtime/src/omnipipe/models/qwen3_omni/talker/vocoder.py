"""code2wav for a batch of utterances, a chunk of frames at a time.

Each layer keeps the end of its input from the chunk before. So nothing is computed twice, and the
chunks' samples are those of one pass over the whole utterance.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
    Qwen3OmniMoeCausalConvNet,
    Qwen3OmniMoeCausalTransConvNet,
)

from omnipipe.models.common.attention import Attend, delegate_attention
from omnipipe.models.common.device import DeviceStream
from omnipipe.models.common.speech import CHUNK_FRAMES
from omnipipe.models.qwen3_omni.talker.graphs import (
    BATCH_SIZES,
    NUM_SLOTS,
    GraphRecorder,
    padded,
    round_up,
)

_EMPTY = NUM_SLOTS
"""An extra slot that stays zero. An utterance's first chunk reads its history from there."""


class _History:
    """The end of each layer's input, for each slot."""

    def __init__(self) -> None:
        self._kept: dict[object, Tensor] = {}

    def select(self, slots: Tensor, starting: Tensor) -> None:
        self.starting = starting
        self.reads, self.writes = slots.masked_fill(starting, _EMPTY), slots

    def extend(self, layer: object, states: Tensor, length: int) -> Tensor:
        """`states` with the `length` steps that came before them. Time is the third axis."""
        if layer not in self._kept:
            shape = (_EMPTY + 1, states.shape[1], length, *states.shape[3:])
            self._kept[layer] = states.new_zeros(shape)
        joined = torch.cat([self._kept[layer].index_select(0, self.reads), states], 2)
        self._kept[layer][self.writes] = joined[:, :, -length:]
        return joined


class _StreamedConvolution(nn.Module):
    def __init__(self, convolution: nn.Module, context: int, delay: int, history: _History) -> None:
        """The first `delay` steps of a first chunk lie before the start of the sound."""
        super().__init__()
        self.convolution = convolution
        self._context, self._delay, self._history = context, delay, history

    def forward(self, states: Tensor) -> Tensor:
        if self._delay:
            states[..., : self._delay].masked_fill_(self._history.starting[:, None, None], 0)
        output: Tensor = self.convolution(self._history.extend(id(self), states, self._context))
        return output


class Qwen3OmniVocoder:
    def __init__(self, code2wav: Any, stream: DeviceStream, recorder: GraphRecorder) -> None:
        self._model, self._stream = code2wav, stream
        self._history = _History()
        delegate_attention(code2wav.pre_transformer)
        self._stages = nn.Sequential(
            *(block for blocks in code2wav.upsample for block in blocks), *code2wav.decoder
        )
        self._delay = self._stream_convolutions()
        self._chunk = (CHUNK_FRAMES, code2wav.config.num_quantizers)
        shapes = (((size, *self._chunk), size, size) for size in BATCH_SIZES)
        examples = ([torch.zeros(shape, dtype=torch.long) for shape in each] for each in shapes)
        self._decode = recorder.record(self._forward, examples)

    def decode(
        self, slots: Sequence[int], starts: Sequence[int], chunks: Sequence[NDArray[np.int32]]
    ) -> list[NDArray[np.float32]]:
        """The samples that each chunk adds. `starts` are the numbers of frames before them.

        Only an utterance's last chunk may be shorter than CHUNK_FRAMES.
        """
        batch = round_up(len(chunks), BATCH_SIZES)
        codes = np.zeros((batch, *self._chunk), np.int64)
        for target, chunk in zip(codes, chunks, strict=False):
            target[: len(chunk)] = chunk
        numbers = (torch.tensor(padded(each, batch, 0)) for each in (slots, starts))
        output = self._decode(torch.from_numpy(codes), *numbers)
        (samples,) = self._stream.download(output[: len(chunks)])
        per_frame = int(self._model.total_upsample)
        return [
            own[0 if start else self._delay : len(chunk) * per_frame].copy()
            for own, start, chunk in zip(samples.numpy(), starts, chunks, strict=True)
        ]

    def _forward(self, codes: Tensor, slots: Tensor, starts: Tensor) -> Tensor:
        model = self._model
        self._history.select(slots, starts == 0)
        positions = starts[:, None] + torch.arange(CHUNK_FRAMES, device=starts.device)
        hidden = model.pre_transformer(
            inputs_embeds=model.code_embedding(codes.mT + model.code_offset).mean(1),
            position_ids=positions,
            attention_mask=dict.fromkeys(model.config.layer_types),
            use_cache=False,
            attend=self._sliding_attention(positions),
        ).last_hidden_state
        samples: Tensor = self._stages(hidden.mT)[:, 0]
        return samples.clamp(-1, 1).float()

    def _sliding_attention(self, positions: Tensor) -> Attend:
        before = self._model.config.sliding_window - 1
        steps = torch.arange(-before, CHUNK_FRAMES, device=positions.device)
        keys, queries = positions[:, None, :1] + steps, positions[..., None]
        mask = ((keys >= (queries - before).clamp(min=0)) & (keys <= queries))[:, None]

        def attend(module: Any, query: Tensor, *states: Tensor) -> Tensor:
            key, value = (
                self._history.extend((id(module), index), each, before)
                for index, each in enumerate(states)
            )
            grouped = module.num_key_value_groups > 1
            return scaled_dot_product_attention(
                query, key, value, mask, scale=module.scaling, enable_gqa=grouped
            ).transpose(1, 2)

        return attend

    def _stream_convolutions(self) -> int:
        """Give each convolution its history. Returns how many samples the output lags by.

        The lag comes from the transposed convolutions, which each look one step ahead.
        """
        delay = 0
        modules: list[tuple[str, Any]] = list(self._stages.named_modules())
        for name, module in modules:
            if isinstance(module, Qwen3OmniMoeCausalConvNet) and module.padding:
                streamed = _StreamedConvolution(module.conv, module.padding, delay, self._history)
                self._stages.set_submodule(name, streamed)
            elif isinstance(module, Qwen3OmniMoeCausalTransConvNet):
                delay = delay * module.conv.stride[0] + module.left_pad
                if module.left_pad:
                    streamed = _StreamedConvolution(module, 1, 0, self._history)
                    self._stages.set_submodule(name, streamed)
        return delay
