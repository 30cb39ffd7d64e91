"""Checks on an offer beyond its types. What passes here cannot take an engine down."""

from dataclasses import dataclass

import numpy as np

from omnipipe.models.interfaces import Encoders, count_embeddings
from omnipipe.protocol.prompt import Kind, Medium, Prompt, Sampling
from omnipipe.thinker.engines.injection import Indexes, placeholders, positions_of, spans_of
from omnipipe.thinker.engines.sglang import cross_attention
from omnipipe.thinker.errors import PromptError

MAX_POSITION = 2**24
"""Past this, float32 cannot tell one position from the next."""
MIN_REPETITION_PENALTY = 0.001
"""Logits are divided by it, and must stay finite."""


@dataclass(frozen=True)
class Bounds:
    """What this model and its engine can take."""

    vocab_size: int
    context_length: int
    mrope: bool
    kinds: frozenset[Kind]
    cross_attention: bool = False


def validate(prompt: Prompt, sampling: Sampling, bounds: Bounds, encoders: Encoders) -> None:
    _check_tokens(prompt, sampling, bounds)
    _check_sampling(sampling)
    _check_positions(prompt, bounds)
    cross_attention.validate(prompt, supported=bounds.cross_attention)
    if prompt.media:
        _check_spans(placeholders(prompt), len(prompt.token_ids))
    first_with_key: dict[bytes, Medium] = {}
    for index, medium in enumerate(prompt.media):
        try:
            _check_medium(medium, bounds, encoders)
            check_same(medium, first_with_key.setdefault(medium.key, medium))
        except (PromptError, ValueError) as error:
            raise PromptError(f"medium {index} ({medium.kind}): {error}") from error


def check_same(medium: Medium, known: Medium) -> None:
    if (medium.kind, medium.shape) != (known.kind, known.shape):
        raise PromptError(
            f"one key names both {known.kind} of {known.shape} and {medium.kind} of {medium.shape}"
        )
    if medium.arrangement != known.arrangement:
        raise PromptError(
            f"one key names both the arrangements {known.arrangement} and {medium.arrangement}"
        )


def _check_tokens(prompt: Prompt, sampling: Sampling, bounds: Bounds) -> None:
    length = prompt.length
    if length + max(sampling.max_tokens, 1) > bounds.context_length:
        raise PromptError(
            f"{length} prompt tokens and max_tokens of {sampling.max_tokens} are over the "
            f"{bounds.context_length} that this thinker has room for"
        )
    for name, ids in (
        ("the prompt", prompt.token_ids),
        ("stop_token_ids", sampling.stop_token_ids),
        ("logit_bias", sampling.logit_bias),
    ):
        if (token := max(ids, default=0)) >= bounds.vocab_size:
            raise PromptError(f"{name} has token {token}; the vocabulary has {bounds.vocab_size}")


def _check_sampling(sampling: Sampling) -> None:
    if not sampling.max_tokens and sampling.prompt_logprobs is None:
        raise PromptError("max_tokens can be 0 only with prompt_logprobs")
    if sampling.min_tokens > sampling.max_tokens:
        raise PromptError(
            f"min_tokens is {sampling.min_tokens}, over max_tokens of {sampling.max_tokens}"
        )
    if sampling.json_schema is not None and sampling.grammar is not None:
        raise PromptError("an answer can have a JSON schema or a grammar, but not both")
    if sampling.repetition_penalty < MIN_REPETITION_PENALTY:
        raise PromptError(f"repetition_penalty must be at least {MIN_REPETITION_PENALTY}")


def _check_positions(prompt: Prompt, bounds: Bounds) -> None:
    if prompt.positions is None:
        return
    if not bounds.mrope:
        raise PromptError("positions were given, but this model has no M-RoPE")
    if len(prompt.positions) != (expected := 3 * 4 * len(prompt.token_ids)):
        raise PromptError(f"positions have {len(prompt.positions)} bytes, not {expected}")
    positions = positions_of(prompt)
    if not ((positions >= 0) & (positions < MAX_POSITION)).all():
        raise PromptError(f"positions must lie from 0 to {MAX_POSITION}")
    if not prompt.media and (positions != np.arange(len(prompt.token_ids))).any():
        raise PromptError("the positions of a prompt without media must be 0, 1, 2, …")


def _check_spans(spans: Indexes, length: int) -> None:
    starts, lengths = spans[spans[:, 0].argsort()].T
    ends = starts + lengths
    if ends.max() > length:
        raise PromptError(f"a span ends at {ends.max()}, past the prompt's {length} tokens")
    if (clashes := starts[1:] < ends[:-1]).any():
        raise PromptError(f"two spans overlap at token {starts[1:][clashes][0]}")


def _check_medium(medium: Medium, bounds: Bounds, encoders: Encoders) -> None:
    if medium.kind not in bounds.kinds:
        raise PromptError(f"this model takes no {medium.kind}")
    count = count_embeddings(encoders, medium.kind, medium.shape, medium.arrangement)
    if count != medium.num_embeddings:
        raise PromptError(
            f"data of shape {medium.shape} gives {count} embeddings, "
            f"but the prompt has {medium.num_embeddings} placeholders for it"
        )
    spans = spans_of(medium)
    _, lengths, firsts = spans[spans[:, 2].argsort()].T
    if (firsts != lengths.cumsum() - lengths).any():
        raise PromptError("its spans do not use each of its embeddings once")
