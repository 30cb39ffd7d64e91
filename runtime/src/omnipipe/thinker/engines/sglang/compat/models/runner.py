"""The model that SGLang's scheduler runs: a family's decoder, given the embeddings of its media."""

from typing import Any

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers.req_types import MultimodalInputs
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from torch import Tensor

from omnipipe.models.registry import FAMILIES
from omnipipe.thinker.engines import hidden_states, injection
from omnipipe.thinker.engines.sglang.compat import hidden_state_hook, multimodal_inputs
from omnipipe.thinker.engines.sglang.compat.rotary import FractionalRotary
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig

_scheduler_config = SchedulerConfig.received()
Decoder: Any = FAMILIES[_scheduler_config.family].sglang_model_class()


class Runner(Decoder):  # type: ignore[misc]
    def __init__(self, config: Any, quant_config: Any = None, prefix: str = "") -> None:
        super().__init__(config, quant_config)
        fractional = self.mrope and not _scheduler_config.round_positions
        self.rotary = FractionalRotary.install(self) if fractional else None

    @torch.no_grad()
    def forward(
        self, input_ids: Tensor, positions: Tensor, forward_batch: ForwardBatch
    ) -> LogitsProcessorOutput:
        _note_prefill(forward_batch)
        embeddings = deepstack = copies = None
        if forward_batch.forward_mode.is_extend() and any(forward_batch.mm_inputs or ()):
            # In place of a medium's tokens, the prefix cache has words of its identity.
            embeddings = self.embed_tokens(
                input_ids.clamp(max=self.embed_tokens.num_embeddings - 1)
            )
            deepstack = injection.inject(
                embeddings, windows(forward_batch, multimodal_inputs.INJECTED)
            )
            copies = hidden_states.wanted(windows(forward_batch, multimodal_inputs.CAPTURED))
        if self.mrope:
            positions = forward_batch.mrope_positions
        if self.rotary:
            positions = self.rotary.turns(positions, self.embed_tokens.weight.dtype)
        if not copies:
            return self.logits(input_ids, positions, forward_batch, embeddings, deepstack)
        with hidden_state_hook.capturing(
            self.decoder_layers, _scheduler_config.hidden_layer, deepstack, copies
        ):
            return self.logits(input_ids, positions, forward_batch, embeddings, deepstack)


class CrossAttendingRunner(Decoder):  # type: ignore[misc]
    """A prompt's embeddings go beside its text, all in the step that begins its prefill."""

    def __init__(self, config: Any, quant_config: Any = None, prefix: str = "") -> None:
        super().__init__(config, quant_config)

    def prepare_forward_batch(self, batch: ForwardBatch) -> None:
        # Anew for each prefill: SGLang drops the counts after one, and a retracted request comes
        # again with its answer so far.
        if batch.forward_mode.is_extend() and any(batch.mm_inputs or ()):
            for inputs, window in zip(
                batch.mm_inputs, windows(batch, multimodal_inputs.INJECTED), strict=True
            ):
                if inputs:
                    seen = injection.visible_frames(window.placements, window.start + window.length)
                    inputs.visible_frame_counts = torch.from_numpy(seen).to(batch.seq_lens.device)
        super().prepare_forward_batch(batch)

    @torch.no_grad()
    def forward(
        self, input_ids: Tensor, positions: Tensor, forward_batch: ForwardBatch
    ) -> LogitsProcessorOutput:
        _note_prefill(forward_batch)
        rows = row_positions = None
        if new := _not_cached(forward_batch):
            placed = (
                multimodal_inputs.placements(inputs, multimodal_inputs.INJECTED) for inputs in new
            )
            rows = torch.cat([injection.gather(each, input_ids.device) for each in placed])
            row_positions = torch.cat([inputs.vision_position_ids for inputs in new], dim=1)
        return self.logits(input_ids, forward_batch, rows, row_positions)


def _note_prefill(batch: ForwardBatch) -> None:
    if batch.forward_mode.is_extend():
        _scheduler_config.last_prefill.touch()


def _not_cached(batch: ForwardBatch) -> list[MultimodalInputs]:
    if not batch.forward_mode.is_extend() or not any(batch.mm_inputs or ()):
        return []
    pairs = zip(batch.mm_inputs, batch.encoder_cached, strict=True)
    return [inputs for inputs, cached in pairs if not cached]


def windows(batch: ForwardBatch, field: str) -> list[injection.Window]:
    return [
        injection.Window(prefix, length, multimodal_inputs.placements(inputs, field))
        for prefix, length, inputs in zip(
            batch.extend_prefix_lens_cpu, batch.extend_seq_lens_cpu, batch.mm_inputs, strict=True
        )
    ]


_runner = CrossAttendingRunner if _scheduler_config.cross_attention else Runner
EntryClass = type(_scheduler_config.architecture, (_runner,), {})
"""SGLang finds a checkpoint's model by the name of its class."""
