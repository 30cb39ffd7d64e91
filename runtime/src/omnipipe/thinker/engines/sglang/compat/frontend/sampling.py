"""Our sampling fields as SGLang's, and its stream as our outputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from omnipipe.protocol.exchange import End, Started, Tokens
from omnipipe.protocol.prompt import Prompt, Sampling
from omnipipe.thinker.engines import prompt_logprobs
from omnipipe.thinker.engines.interface import Output
from omnipipe.thinker.engines.prompt_logprobs import Top
from omnipipe.thinker.errors import EngineError, OverloadError, PromptError
from omnipipe.thinker.grammar.constraint import DEAD_END

Chunk = Mapping[str, Any]


def check(sampling: Sampling, *, on_gpu: bool) -> None:
    if _seed(sampling) is not None and not on_gpu:
        raise PromptError("the sglang engine supports seed only on a GPU, or at temperature 0")


def logprob_options(prompt: Prompt, sampling: Sampling) -> dict[str, object]:
    """SGLang has one number of alternatives, for both the prompt and the answer."""
    counts = [
        each for each in (sampling.top_logprobs, sampling.prompt_logprobs) if each is not None
    ]
    scored = _scored_tokens(prompt, sampling)
    return {
        "return_logprob": bool(counts),
        "top_logprobs_num": max(counts, default=0),
        # It scores the tokens after this one, and counts cross-attention states as a prefix.
        "logprob_start_len": prompt.length - scored - 1 if scored else -1,
    }


def parameters(
    sampling: Sampling, model_stop_ids: Collection[int], constraint_path: str | None = None
) -> dict[str, object]:
    return {
        "max_new_tokens": max(sampling.max_tokens, 1),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "min_p": sampling.min_p,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        "repetition_penalty": sampling.repetition_penalty,
        "logit_bias": {str(token): bias for token, bias in sampling.logit_bias.items()} or None,
        "sampling_seed": _seed(sampling),
        "json_schema": constraint_path,
        "stop_token_ids": list(sampling.stop_token_ids),
        # SGLang stops at the checkpoint's tokens too, or else at none; then `read` finds the end.
        "ignore_eos": not set(model_stop_ids) <= set(sampling.stop_token_ids),
    }


def beginning(chunk: Chunk, prompt: Prompt, sampling: Sampling) -> Iterator[Output]:
    """What an answer's first chunk has besides its tokens."""
    meta = chunk["meta_info"]
    yield Started(meta["cached_tokens"])
    if scored := _scored_tokens(prompt, sampling):
        logprobs = [logprob for logprob, _, _ in meta["input_token_logprobs"][1:]]
        if len(logprobs) != scored:
            raise EngineError(f"SGLang scored {len(logprobs)} prompt tokens, and not {scored}")
        count = sampling.prompt_logprobs or 0
        steps = meta["input_top_logprobs"][1:] if count else [()] * scored
        yield from prompt_logprobs.messages(prompt, logprobs, _alternatives(steps, count))


def read(chunk: Chunk, sampling: Sampling) -> tuple[Tokens, End | None]:
    """A chunk's tokens up to the first stop token, and the end of the answer if it has come."""
    ids, meta = chunk["output_ids"], chunk["meta_info"]
    finish = meta["finish_reason"]
    if finish and finish["type"] == "abort":
        if DEAD_END in (message := finish["message"] or ""):
            raise PromptError(message[message.index(DEAD_END) :])
        shed = finish.get("status_code") == HTTPStatus.SERVICE_UNAVAILABLE
        raise (OverloadError if shed else EngineError)(
            f"SGLang gave the request up: {finish['message']}"
        )
    end = End("length") if finish else None
    ids = ids[: sampling.max_tokens]  # with max_tokens of 0, it was asked for one
    for index, token in enumerate(ids):
        if token in sampling.stop_token_ids:
            ids, end = ids[: index + 1], End("stop")
            break
    if sampling.top_logprobs is None:
        return Tokens(ids), end
    chosen = [logprob for logprob, _, _ in meta["output_token_logprobs"][: len(ids)]]
    steps = meta["output_top_logprobs"][: len(ids)] if sampling.top_logprobs else [()] * len(ids)
    return Tokens(ids, chosen, _alternatives(steps, sampling.top_logprobs)), end


def _scored_tokens(prompt: Prompt, sampling: Sampling) -> int:
    if sampling.prompt_logprobs is None:
        return 0
    return max(len(prompt.token_ids) - sampling.prompt_logprobs_start, 0)


def _alternatives(steps: Sequence[Sequence[tuple[float, int, None]]], count: int) -> list[Top]:
    return [[(token, logprob) for logprob, token, _ in step[:count]] for step in steps]


def _seed(sampling: Sampling) -> int | None:
    return sampling.seed if sampling.temperature else None
