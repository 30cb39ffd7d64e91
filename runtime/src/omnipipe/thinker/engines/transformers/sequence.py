"""One request inside the `transformers` engine: its KV cache, and the step that advances it."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Protocol, runtime_checkable

import torch

from omnipipe.models.interfaces import LanguageModel
from omnipipe.protocol.exchange import PromptLogprobs, Tokens
from omnipipe.thinker.engines import hidden_states, prompt_logprobs
from omnipipe.thinker.engines.injection import Placement, Window, inject, positions_of, spans_of
from omnipipe.thinker.engines.interface import Job
from omnipipe.thinker.engines.transformers.sampler import Sampler
from omnipipe.thinker.engines.transformers.windows import Bidirectional, Windows
from omnipipe.thinker.grammar.constraint import Constraint


@runtime_checkable
class PerLayerEmbedder(Protocol):
    """A language model whose layers each have an embedding of their own for every token."""

    def embed_per_layer(self, token_ids: torch.Tensor) -> torch.Tensor | None:
        """(tokens,) to (tokens, layers, size), which `forward` then gets as its `deepstack`."""


class Sequence:
    def __init__(
        self,
        job: Job,
        model: LanguageModel,
        device: torch.device,
        chunk: int,
        hidden_layer: int,
        constraint: Constraint | None,
    ) -> None:
        self._model = model
        self._device = device
        self._bidirectional = model if isinstance(model, Bidirectional) else None
        self._per_layer = model if isinstance(model, PerLayerEmbedder) else None
        pictures = [medium for medium in job.prompt.media if medium.kind != "audio"]
        self._windows = Windows(chunk, pictures if self._bidirectional else ())
        self._ids = list(job.prompt.token_ids)
        self._positions = torch.from_numpy(positions_of(job.prompt))
        self._placements = [Placement(spans_of(m), job.embeddings[m.key]) for m in job.prompt.media]
        self._hidden_layer = hidden_layer
        self._captured: list[Placement] = []
        if job.hidden is not None:
            self._captured.append(Placement(hidden_states.spans_in_order(job.prompt), job.hidden))
        self._sampler = Sampler(job.sampling, model.vocab_size, constraint)
        self._cache = model.new_cache()
        self._prompt_length = len(self._ids)
        self._last_position = self._positions.max()
        self.computed = 0
        """Tokens in the KV cache."""
        self.last = Tokens([])
        """The token that was chosen last."""
        self._job = job
        self._prompt_logprobs: list[float] = []
        self._prompt_top: list[prompt_logprobs.Top] = []

    @property
    def unprefilled(self) -> int:
        return max(0, self._prompt_length - self.computed)

    @torch.inference_mode()
    def step(self) -> None:
        """Compute one window. Chooses a token unless more of the prompt remains."""
        start, stop = self.computed, self._windows.stop(self.computed, len(self._ids))
        ids = torch.tensor(self._ids[start:stop], device=self._device)
        embeddings = self._model.embed(ids)
        if self.unprefilled:
            deepstack = inject(embeddings, [Window(start, stop - start, self._placements)])
            positions = self._positions[:, start:stop]
        else:
            deepstack = None
            positions = (self._last_position + (stop - self._prompt_length)).expand(3, 1)
        if self._per_layer:
            deepstack = self._per_layer.embed_per_layer(ids)
        positions = positions.to(self._device)
        with self._capturing(Window(start, stop - start, self._captured)), self._scoring():
            if self._bidirectional and self._windows.is_span(start):
                logits = self._bidirectional.forward_span(embeddings, positions, self._cache)
            else:
                logits = self._model.forward(embeddings, positions, deepstack, self._cache)
        self.computed = stop
        if not self.unprefilled:
            self.last = self._sampler.choose(logits)
            self._ids += self.last.ids

    def prompt_logprobs(self) -> Iterator[PromptLogprobs]:
        return prompt_logprobs.messages(self._job.prompt, self._prompt_logprobs, self._prompt_top)

    def _scoring(self) -> contextlib.AbstractContextManager[object]:
        if (top := self._job.sampling.prompt_logprobs) is None or not self.unprefilled:
            return contextlib.nullcontext()
        return self._model.scoring(partial(self._score, top))

    def _score(self, top: int, logits: torch.Tensor) -> None:
        """The logits at one token of the window predict the token after it."""
        first = max(self.computed + 1, self._job.sampling.prompt_logprobs_start)
        ids = self._ids[first : self.computed + len(logits) + 1]
        logprobs = logits[first - 1 - self.computed :][: len(ids)].float().log_softmax(1)
        self._prompt_logprobs += logprobs[range(len(ids)), ids].tolist()
        values, tokens = (each.tolist() for each in logprobs.topk(top))
        self._prompt_top += [
            list(zip(*step, strict=True)) for step in zip(tokens, values, strict=True)
        ]

    def _capturing(self, window: Window) -> contextlib.AbstractContextManager[object]:
        if not (copies := hidden_states.wanted([window])):
            return contextlib.nullcontext()
        return self._model.tapped(
            self._hidden_layer, lambda hidden: hidden_states.keep(hidden, copies)
        )
