"""One request inside the `transformers` engine: its KV cache, and the step that advances it."""

import contextlib

import torch

from omnipipe.models.interfaces import LanguageModel
from omnipipe.protocol.exchange import Tokens
from omnipipe.thinker.engines import hidden_states
from omnipipe.thinker.engines.injection import Placement, Window, inject, positions_of, spans_of
from omnipipe.thinker.engines.interface import Job
from omnipipe.thinker.engines.transformers.sampler import Sampler
from omnipipe.thinker.engines.transformers.windows import Bidirectional, Windows
from omnipipe.thinker.grammar.constraint import Constraint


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
        self._windows = Windows(chunk, job.prompt.media if self._bidirectional else ())
        self._ids = list(job.prompt.token_ids)
        self._positions = torch.from_numpy(positions_of(job.prompt))
        self._placements = [Placement(spans_of(m), job.embeddings[m.key]) for m in job.prompt.media]
        self._hidden_layer = hidden_layer
        self._captured = (
            []
            if job.hidden is None
            else [Placement(hidden_states.spans_in_order(job.prompt), job.hidden)]
        )
        self._sampler = Sampler(job.sampling, model.vocab_size, constraint)
        self._cache = model.new_cache()
        self._prompt_length = len(self._ids)
        self._last_position = self._positions.max()
        self.computed = 0
        """Tokens in the KV cache."""

    @property
    def unprefilled(self) -> int:
        return max(0, self._prompt_length - self.computed)

    @torch.inference_mode()
    def step(self) -> Tokens | None:
        """Compute one window. Gives a token unless more of the prompt remains."""
        start, stop = self.computed, self._windows.stop(self.computed, len(self._ids))
        embeddings = self._model.embed(torch.tensor(self._ids[start:stop], device=self._device))
        if self.unprefilled:
            deepstack = inject(embeddings, [Window(start, stop - start, self._placements)])
            positions = self._positions[:, start:stop]
        else:
            deepstack = None
            positions = (self._last_position + (stop - self._prompt_length)).expand(3, 1)
        positions = positions.to(self._device)
        with self._capturing(Window(start, stop - start, self._captured)):
            if self._bidirectional and self._windows.is_span(start):
                logits = self._bidirectional.forward_span(embeddings, positions, self._cache)
            else:
                logits = self._model.forward(embeddings, positions, deepstack, self._cache)
        self.computed = stop
        if self.unprefilled:
            return None
        tokens = self._sampler.choose(logits)
        self._ids += tokens.ids
        return tokens

    def _capturing(self, window: Window) -> contextlib.AbstractContextManager[object]:
        if not (copies := hidden_states.wanted([window])):
            return contextlib.nullcontext()
        return self._model.tapped(
            self._hidden_layer, lambda hidden: hidden_states.keep(hidden, copies)
        )
