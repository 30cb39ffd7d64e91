"""The reply of `POST /generate`, in SGLang's shape."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NotRequired, TypedDict, cast

import msgspec
from msgspec import Meta

from omnipipe.preprocessor.api.common import shapes
from omnipipe.preprocessor.api.common.arrays import OutputArrays, arrays_of
from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice, Shape
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob

_REPEATS = 128
"""Each event repeats the answer so far, so one goes out only when it has grown by 1/128."""

Scored = Annotated[
    tuple[float | None, int, str | None], Meta(description="Log-probability, id, text.")
]


class GenerateFinishReason(TypedDict):
    type: shapes.FinishReason
    length: NotRequired[int]
    matched: NotRequired[Annotated[str | int, Meta(description="The stop string or token.")]]


class GenerateLogprobs(TypedDict, total=False):
    input_token_logprobs: list[Scored]
    input_top_logprobs: list[list[Scored] | None]
    output_token_logprobs: list[Scored]
    output_top_logprobs: list[list[Scored]]


class MetaInfo(GenerateLogprobs):
    id: str
    finish_reason: GenerateFinishReason | None
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int


class GenerateResult(TypedDict):
    """Each event of a stream holds the whole answer so far."""

    text: str
    output_ids: list[int]
    meta_info: MetaInfo
    prompt_token_ids: NotRequired[list[int]]
    outputs: NotRequired[OutputArrays]
    index: NotRequired[Annotated[int, Meta(description="Given for a batch, or `n` over 1.")]]


class _Results(TypedDict):
    results: list[GenerateResult]


@dataclass
class _Sent:
    tokens: int = 0
    logprobs: dict[str, bytearray] = field(default_factory=dict)
    """The JSON inside each list of log-probabilities so far, so that none is encoded twice."""
    prompt: GenerateLogprobs = field(default_factory=lambda: GenerateLogprobs())


class GenerateReply(Reply):
    """Text, ids and log-probabilities are the whole so far, as SGLang's are; arrays are not."""

    recalled = ("text", "token_ids", "finish_reason", "stopped_by")

    def first_events(self, choice: ReplyChoice) -> tuple[()]:
        self._sent[choice.index].prompt = self._input_logprobs(choice)  # off the loop, if long
        return ()

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterator[GenerateResult]:
        sent = self._sent[choice.index]
        for key, entries in self._output_logprobs(delta.scores).items():
            items = sent.logprobs.setdefault(key, bytearray())
            if more := msgspec.json.encode(entries)[1:-1]:
                self.hold(len(more) + 1)
                items += b"," + more if items else more
        grown = choice.completion_tokens - sent.tokens > sent.tokens // _REPEATS
        if grown or delta.finish_reason or delta.outputs:
            lists = {key: msgspec.Raw(b"[" + items + b"]") for key, items in sent.logprobs.items()}
            result = self._result(choice, choice.so_far(), cast(GenerateLogprobs, lists), delta)
            if not sent.tokens or delta.finish_reason:
                self._add_prompt(result, choice, sent.prompt)
            sent.tokens = choice.completion_tokens
            yield result

    def whole(self) -> _Results:
        results = []
        for choice in self.choices:
            answer = choice.so_far()
            results.append(
                self._result(choice, answer, self._output_logprobs(answer.scores), answer)
            )
            self._add_prompt(results[-1], choice, self._input_logprobs(choice))
        return {"results": results}

    async def send_whole(self, body: Shape) -> None:
        results = cast(_Results, body)["results"]
        await self.client.send_json(results if len(results) > 1 else results[0])

    @cached_property
    def _sent(self) -> list[_Sent]:
        return [_Sent() for _ in self.choices]

    def _output_logprobs(self, scores: list[TokenLogprob]) -> GenerateLogprobs:
        lists, entry = GenerateLogprobs(), self._entry
        if self.options.logprobs:
            lists["output_token_logprobs"] = [entry(s.token_id, s.logprob) for s in scores]
        if scores and scores[0].top_logprobs:
            lists["output_top_logprobs"] = [[entry(*r) for r in s.top_logprobs] for s in scores]
        return lists

    def _input_logprobs(self, choice: ReplyChoice) -> GenerateLogprobs:
        """As in SGLang, they begin with the token at `logprob_start_len`, which has null."""
        lists, entry, start = GenerateLogprobs(), self._entry, self.options.prompt_logprobs_from
        ids, scores = choice.plan.prompt.token_ids[start:], choice.prompt_logprobs[start:]
        if self.options.prompt_logprobs is not None:
            pairs = zip(ids, scores, strict=True)
            lists["input_token_logprobs"] = [entry(t, s.logprob if s else None) for t, s in pairs]
        if self.options.prompt_logprobs:
            tops = [[entry(*other) for other in s.top_logprobs] if s else None for s in scores]
            lists["input_top_logprobs"] = tops
        return lists

    def _result(
        self, choice: ReplyChoice, answer: Delta, logprobs: GenerateLogprobs, arrays_from: Delta
    ) -> GenerateResult:
        meta: MetaInfo = {
            "id": self.options.id or self.id,
            "finish_reason": _finish_reason(answer),
            "prompt_tokens": choice.plan.prompt.length,
            "completion_tokens": len(answer.token_ids),
            "cached_tokens": choice.cached_tokens,
            **logprobs,
        }
        result = GenerateResult(text=answer.text, output_ids=answer.token_ids, meta_info=meta)
        if len(self.choices) > 1:
            result["index"], meta["id"] = choice.index, f"{meta['id']}_{choice.index}"
        if arrays := arrays_of(arrays_from):
            result["outputs"] = arrays
        return result

    def _add_prompt(
        self, result: GenerateResult, choice: ReplyChoice, logprobs: GenerateLogprobs
    ) -> None:
        result["meta_info"] = {**result["meta_info"], **logprobs}
        if self.options.token_ids:
            result["prompt_token_ids"] = choice.plan.prompt.token_ids

    def _entry(self, token_id: int, logprob: float | None) -> Scored:
        if not self.options.token_texts:
            return logprob, token_id, None
        return logprob, token_id, self.vocabulary.bytes_of(token_id).decode(errors="replace")


def _finish_reason(answer: Delta) -> GenerateFinishReason | None:
    if answer.finish_reason == "length":
        return {"type": "length", "length": len(answer.token_ids)}
    if answer.finish_reason == "stop":
        return {"type": "stop", "matched": answer.stopped_by or answer.token_ids[-1]}
    return None
