"""Choosing one answer's tokens. The order of the stages is SGLang's, so that the engines agree."""

import torch

from omnipipe.protocol.exchange import Tokens
from omnipipe.protocol.prompt import Sampling
from omnipipe.thinker.errors import PromptError
from omnipipe.thinker.grammar.constraint import Constraint, forbidden

_GREEDY_BELOW = 1e-6


class Sampler:
    def __init__(
        self, sampling: Sampling, vocab_size: int, constraint: Constraint | None = None
    ) -> None:
        self._sampling = sampling
        self._constraint = constraint
        self._counts = torch.zeros(vocab_size)
        self._bias = torch.zeros(vocab_size)
        self._bias[list(sampling.logit_bias)] = torch.tensor(
            [*sampling.logit_bias.values()]
        ).float()
        self._generator = torch.Generator()
        if sampling.seed is None:
            self._generator.seed()
        else:
            self._generator.manual_seed(sampling.seed)

    def choose(self, logits: torch.Tensor) -> Tokens:
        logits = logits.to("cpu", torch.float32)
        if not logits.max().isfinite():
            raise FloatingPointError("the model's logits are not finite; try a wider --dtype")
        token = self._draw_allowed(self._penalised(logits) + self._bias)
        self._counts[token] += 1
        if self._sampling.top_logprobs is None:
            return Tokens([token])
        logprobs = logits.log_softmax(0)
        values, ids = logprobs.topk(self._sampling.top_logprobs)
        top = list(zip(ids.tolist(), values.tolist(), strict=True))
        return Tokens([token], [float(logprobs[token])], [top])

    def _penalised(self, logits: torch.Tensor) -> torch.Tensor:
        frequency, presence = self._sampling.frequency_penalty, self._sampling.presence_penalty
        if frequency or presence:
            logits = logits - frequency * self._counts - presence * (self._counts > 0)
        if (repetition := self._sampling.repetition_penalty) != 1:
            scaled = torch.where(logits < 0, logits * repetition, logits / repetition)
            logits = torch.where(self._counts > 0, scaled, logits)
        return logits

    def _draw_allowed(self, logits: torch.Tensor) -> int:
        if not self._constraint:
            return self._draw(logits)
        allowed = torch.from_numpy(self._constraint.allowed())
        token = self._draw(logits.masked_fill(forbidden(allowed, len(logits)), -torch.inf))
        try:
            self._constraint.accept(token)
        except ValueError as error:
            raise PromptError(str(error)) from error
        return token

    def _draw(self, logits: torch.Tensor) -> int:
        if self._sampling.temperature < _GREEDY_BELOW:
            return int(logits.argmax())
        weights = truncated((logits / self._sampling.temperature).softmax(0), self._sampling)
        return int(torch.multinomial(weights, 1, generator=self._generator))


def truncated(probabilities: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Zero where top-k, top-p or min-p removes a token. Each judges the whole distribution."""
    if sampling.top_k or sampling.top_p < 1:
        kept, ids = probabilities.topk(
            min(sampling.top_k or len(probabilities), len(probabilities))
        )
        kept[kept.cumsum(0) - kept > sampling.top_p] = 0
        probabilities = torch.zeros_like(probabilities).scatter_(0, ids, kept)
    if sampling.min_p:
        probabilities = probabilities * (probabilities >= sampling.min_p * probabilities.max())
    return probabilities
