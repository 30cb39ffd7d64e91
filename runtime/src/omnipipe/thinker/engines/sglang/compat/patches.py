"""The parts of SGLang that a scheduler process replaces before it starts."""

from functools import partial
from typing import Any

from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers import scheduler
from sglang.srt.model_executor import model_runner
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.sampling.sampling_pipeline import SamplingPipeline

from omnipipe.thinker.engines.sglang.compat.grammar import ConstraintManager


def install() -> None:
    scheduler.GrammarManager = ConstraintManager
    model_runner.SamplingPipeline = _RawLogprobs


class _RawLogprobs(SamplingPipeline):  # type: ignore[misc]
    """Reports the model's own log-probabilities, from before penalties, bias and constraints."""

    def sample(self, output: LogitsProcessorOutput, batch: ForwardBatch, **options: Any) -> Any:
        if not (batch.return_logprob and batch.sampling_info.facts.edits_logits):
            return super().sample(output, batch, **options)
        sampler = partial(self.sampler, logprob_logits=output.next_token_logits.clone())
        return SamplingPipeline(sampler, self.watermark).sample(output, batch, **options)
