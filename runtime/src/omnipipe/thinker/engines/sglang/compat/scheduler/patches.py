"""The parts of SGLang that a scheduler process replaces before it starts."""

from functools import partial
from typing import Any

import torch
from sglang.srt.layers import qk_norm
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.lora import lora_manager
from sglang.srt.managers import scheduler
from sglang.srt.model_executor import model_runner
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.sampling.sampling_pipeline import SamplingPipeline

from omnipipe.thinker.engines.sglang.compat import quantisation
from omnipipe.thinker.engines.sglang.compat.scheduler import cpu_attention, hidden_state_hook
from omnipipe.thinker.engines.sglang.compat.scheduler.grammar import ConstraintManager
from omnipipe.thinker.engines.sglang.compat.scheduler.lora import FusedAdapter


def install() -> None:
    scheduler.GrammarManager = ConstraintManager
    lora_manager.LoRAAdapter = FusedAdapter
    model_runner.SamplingPipeline = _RawLogprobs
    quantisation.ignore_modelopt_file()
    cpu_attention.install()
    hidden_state_hook.limit_prefix_hits()
    # This kernel takes only 16 bits, which SGLang would find out by failing to build it.
    can_fuse = qk_norm.can_use_fused_inplace_qknorm
    qk_norm.can_use_fused_inplace_qknorm = lambda head_size, dtype: (
        dtype != torch.float32 and can_fuse(head_size, dtype)
    )


class _RawLogprobs(SamplingPipeline):  # type: ignore[misc]
    """Reports the model's own log-probabilities, from before penalties, bias and constraints."""

    def sample(self, output: LogitsProcessorOutput, batch: ForwardBatch, **options: Any) -> Any:
        if not (batch.return_logprob and batch.sampling_info.facts.edits_logits):
            return super().sample(output, batch, **options)
        sampler = partial(self.sampler, logprob_logits=output.next_token_logits.clone())
        return SamplingPipeline(sampler, self.watermark).sample(output, batch, **options)
