"""Our sampling fields as SGLang's, and its stream as our outputs."""

from collections.abc import Collection, Mapping
from http import HTTPStatus
from typing import Any

import msgspec

from omnipipe.protocol.exchange import End, Started, Tokens
from omnipipe.protocol.prompt import Sampling
from omnipipe.thinker.errors import EngineError, OverloadError, PromptError
from omnipipe.thinker.grammar.constraint import DEAD_END

Chunk = Mapping[str, Any]


def check(sampling: Sampling, *, on_gpu: bool) -> None:
    adjustments = {
        "frequency_penalty": sampling.frequency_penalty != 0,
        "presence_penalty": sampling.presence_penalty != 0,
        "repetition_penalty": sampling.repetition_penalty != 1,
        "logit_bias": any(sampling.logit_bias.values()),
        "a JSON schema": sampling.json_schema is not None,
    }
    if sampling.top_logprobs is not None and any(adjustments.values()):
        names = ", ".join(name for name, used in adjustments.items() if used)
        raise PromptError(
            f"the sglang engine cannot give logprobs together with {names}, since it no longer "
            "has the model's own by then; leave one of them out"
        )
    if _seed(sampling) is not None and not on_gpu:
        raise PromptError("the sglang engine supports seed only on a GPU, or at temperature 0")


def parameters(sampling: Sampling, model_stop_ids: Collection[int]) -> dict[str, object]:
    return {
        "max_new_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "min_p": sampling.min_p,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        "repetition_penalty": sampling.repetition_penalty,
        "logit_bias": {str(token): bias for token, bias in sampling.logit_bias.items()} or None,
        "sampling_seed": _seed(sampling),
        "json_schema": _grammar(sampling),
        "stop_token_ids": list(sampling.stop_token_ids),
        # SGLang stops at the checkpoint's tokens too, or else at none; then `read` finds the end.
        "ignore_eos": not set(model_stop_ids) <= set(sampling.stop_token_ids),
    }


def started(chunk: Chunk) -> Started:
    return Started(chunk["meta_info"]["cached_tokens"])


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
    for index, token in enumerate(ids):
        if token in sampling.stop_token_ids:
            ids, end = ids[: index + 1], End("stop")
            break
    if sampling.top_logprobs is None:
        return Tokens(ids), end
    chosen = [logprob for logprob, _, _ in meta["output_token_logprobs"][: len(ids)]]
    steps = meta["output_top_logprobs"][: len(ids)] if sampling.top_logprobs else [()] * len(ids)
    top = [[(token, logprob) for logprob, token, _ in step] for step in steps]
    return Tokens(ids, chosen, top), end


def _grammar(sampling: Sampling) -> str | None:
    """All that `GrammarBackend` compiles, since SGLang caches by this text."""
    if sampling.json_schema is None:
        return None
    return msgspec.json.encode([sampling.json_schema, sampling.stop_token_ids]).decode()


def _seed(sampling: Sampling) -> int | None:
    return sampling.seed if sampling.temperature else None
