"""The model that SGLang's scheduler runs: a family's decoder, given the embeddings of its media."""

import contextlib
from typing import TYPE_CHECKING, Any

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from torch import Tensor

from omnipipe.models.common.footprint.adaptable import Adaptable
from omnipipe.models.common.sglang_model import SGLangModel, Step, Weights
from omnipipe.models.registry import FAMILIES
from omnipipe.thinker.engines import injection
from omnipipe.thinker.engines.sglang.compat import cross_attention
from omnipipe.thinker.engines.sglang.compat.multimodal_inputs import INJECTED, windows
from omnipipe.thinker.engines.sglang.compat.rotary import FractionalRotary
from omnipipe.thinker.engines.sglang.compat.scheduler import hidden_state_hook
from omnipipe.thinker.engines.sglang.compat.scheduler.lora import LoraLayers
from omnipipe.thinker.engines.sglang.compat.scheduler.weights import WeightLoader
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig

_config = SchedulerConfig.received()
if TYPE_CHECKING:
    FamilyModel = SGLangModel
else:
    FamilyModel = FAMILIES[_config.family].sglang_model_class()


class Runner(FamilyModel):
    def __init__(self, config: Any, quant_config: Any = None, prefix: str = "") -> None:
        loader = WeightLoader(_config.checkpoint, FAMILIES[_config.family], quant_config)
        super().__init__(config, quant_config)
        self._loader = loader
        fractional = self.mrope and not _config.round_positions
        self.rotary = FractionalRotary(self) if fractional else None
        if _config.serves_adapters:
            footprint = FAMILIES[_config.family].footprint(_config.checkpoint)
            self.lora_layers = LoraLayers(self, Adaptable.of(footprint.decoder))

    def should_apply_lora(self, path: str) -> bool:
        return path in self.lora_layers.by_path

    def get_hidden_dim(self, name: str, layer: int) -> tuple[int, int]:
        return self.lora_layers.sizes(name, layer)

    def get_stacked_multiply(self, name: str) -> int:
        return self.lora_layers.slices(name)

    def load_weights(self, weights: Weights) -> None:
        self._loader.load(self, weights)

    def prepare_forward_batch(self, batch: ForwardBatch) -> None:
        if self.cross_attention and _has_media(batch):
            cross_attention.count_visible_frames(batch, windows(batch, INJECTED))
        super().prepare_forward_batch(batch)

    @torch.no_grad()
    def forward(
        self, input_ids: Tensor, positions: Tensor, forward_batch: ForwardBatch
    ) -> LogitsProcessorOutput:
        if forward_batch.forward_mode.is_extend():
            _config.last_prefill.touch()
        if self.mrope:
            positions = forward_batch.mrope_positions
        if self.rotary:
            positions = self.rotary.prepare(positions, self.embed_tokens.weight.dtype)
        step = Step(input_ids, positions, forward_batch)
        if not _has_media(forward_batch):
            return self.logits(step)
        media = windows(forward_batch, INJECTED)
        if self.cross_attention:
            step.cross_attention = cross_attention.uncached_states(forward_batch, media)
            return self.logits(step)
        # SGLang has replaced the placeholders by numbers that identify their media.
        step.embeddings = self.embed_tokens(
            input_ids.clamp(max=self.embed_tokens.num_embeddings - 1)
        )
        step.deepstack = injection.inject(step.embeddings, media)
        with self._capturing(step):
            return self.logits(step)

    def _capturing(self, step: Step) -> contextlib.AbstractContextManager[None]:
        if not (copies := hidden_state_hook.take_copies(step.batch)):
            return contextlib.nullcontext()
        layers, depth = self.decoder_layers, _config.hidden_layer
        return hidden_state_hook.capturing(layers, depth, step.deepstack, copies)


def _has_media(batch: ForwardBatch) -> bool:
    return bool(batch.forward_mode.is_extend()) and any(batch.mm_inputs or ())


EntryClass = type(_config.architecture, (Runner,), {})
"""SGLang finds a checkpoint's model by the name of its class."""
