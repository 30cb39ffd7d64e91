"""`POST /generate`, in SGLang's shape: exact token ids in and out, with media."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, ClassVar, Literal, NotRequired, TypedDict, cast

import msgspec
from msgspec import Meta
from msgspec.structs import replace
from pydantic import BeforeValidator, ConfigDict, Field

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat import constraints
from omnipipe.preprocessor.api.common import parsing, schema, shapes
from omnipipe.preprocessor.api.common.arrays import OutputArrays, arrays_of
from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.validation import unsupported
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.preprocessor.request import Request, RequestMessage
from omnipipe.prompt.conversation import RawPrompt
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import KINDS, MAX_TOP_LOGPROBS, Sampling

_REPEATS = 128
"""Each event repeats the answer so far, so one goes out only when it has grown by this share."""


def _located(value: object) -> object:
    """A source, or SGLang's ways to wrap one."""
    if isinstance(value, dict) and len(value) == 1:
        return value.get("video_path", value.get("url", value))
    return value


Wrapped = Annotated[str, BeforeValidator(_located, str | dict[Literal["url", "video_path"], str])]
Data = Annotated[schema.Items[Wrapped], BeforeValidator(schema.listed, Wrapped | list[Wrapped])]


class SamplingParams(schema.SamplingFields):
    max_new_tokens: schema.Length | None = None
    sampling_seed: schema.Seed | None = None
    json_schema: str = ""
    skip_special_tokens: bool = True
    no_stop_trim: bool = False
    spaces_between_special_tokens: bool = Field(True, description="No effect on these tokenizers.")
    n: Literal[1] = 1
    min_new_tokens: Literal[0] = 0


class GenerateRequest(schema.Body, schema.MediaFields):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)
    ignored: ClassVar = frozenset({"log_metrics", "no_logs"})
    refused: ClassVar = {
        "input_embeds": (),
        "logprob_start_len": (-1,),
        "lora_path": (),
        "return_hidden_states": (False,),
        "return_routed_experts": (False,),
        "token_ids_logprob": ([],),
    }

    rid: Annotated[str, Field(max_length=256)] = ""
    text: schema.OnePrompt | None = None
    input_ids: schema.OnePrompt | None = None
    image_data: Data = Field([])
    video_data: Data = Field([])
    audio_data: Data = Field([])
    sampling_params: SamplingParams = SamplingParams()
    stream: bool = False
    return_logprob: bool = False
    top_logprobs_num: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] = 0
    return_text_in_logprobs: bool = False
    return_prompt_token_ids: bool = True
    return_outputs: schema.Items[schema.OutputKey] = Field([])
    audio: schema.Voice | None = None


def parse_generate(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    request = parsing.read(body, GenerateRequest)
    params, sources = request.sampling_params, parsing.Sources(served, body)
    media_refs = tuple(
        sources.media_ref(f"{kind}_data[{index}]", kind, source)
        for kind in KINDS
        for index, source in enumerate(getattr(request, f"{kind}_data"))
    )
    question = Request(
        messages=(RequestMessage("user", media_refs),),
        options=parsing.options(request, served),
        sampling=_sampling(request, served),
        max_tokens=params.max_new_tokens,
        stop=tuple(filter(None, params.stop)),
        raw_prompt=_prompt(request),
        detokenizer=DetokenizerOptions(
            control_tokens=not params.skip_special_tokens, stop=params.no_stop_trim
        ),
        outputs=constraints.outputs(request.return_outputs, request.audio, params, served),
    )
    if question.outputs.speech and question.stop:
        raise unsupported("sampling_params.stop", constraints.WOULD_BE_SPOKEN)
    parsing.check_prompt(question, served)
    return question, ReplyOptions(
        stream=request.stream,
        logprobs=request.return_logprob,
        token_ids=request.return_prompt_token_ids,
        id=request.rid,
        token_texts=request.return_text_in_logprobs,
    )


def _prompt(request: GenerateRequest) -> RawPrompt:
    match request.text, request.input_ids:
        case str() as text, None:
            return RawPrompt("text", text)
        case None, list() as ids:
            return RawPrompt("input_ids", ids)
    raise RequestError("give either text as a string, or input_ids as a list", "invalid_value")


def _sampling(request: GenerateRequest, served: ServedModel) -> Sampling:
    params = request.sampling_params
    if params.sampling_seed is not None:
        params = params.model_copy(update={"seed": params.sampling_seed})
    # As in SGLang, no filter that the checkpoint advises applies unless a trainer asks for it.
    plain = Sampling(served.sampling.max_tokens, stop_token_ids=served.sampling.stop_token_ids)
    top = request.top_logprobs_num if request.return_logprob else None
    sampling = parsing.sampling(params, served, top, plain, "sampling_params.")
    text = constraints.checked_schema(params.json_schema, "sampling_params.json_schema")
    return replace(sampling, json_schema=text or None)


Scored = Annotated[tuple[float, int, str | None], Meta(description="Log-probability, id, text.")]


class GenerateFinishReason(TypedDict):
    type: shapes.FinishReason
    length: NotRequired[int]
    matched: NotRequired[Annotated[str | int, Meta(description="The stop string or token.")]]


class GenerateLogprobs(TypedDict, total=False):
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


class GenerateReply(Reply):
    """Text, ids and log-probabilities are the whole so far, as SGLang's are; arrays are not."""

    recalled = ("text", "token_ids", "finish_reason", "stopped_by")

    _sent_tokens = 0

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterator[GenerateResult]:
        if delta.scores:
            self._encode(delta.scores)
        grown = choice.completion_tokens - self._sent_tokens > self._sent_tokens // _REPEATS
        if grown or delta.finish_reason or delta.outputs:
            with_prompt = not self._sent_tokens or bool(delta.finish_reason)
            self._sent_tokens = choice.completion_tokens
            lists = {key: msgspec.Raw(b"[" + items + b"]") for key, items in self._encoded.items()}
            logprobs = cast(GenerateLogprobs, lists)
            yield self._result(choice, choice.so_far(), logprobs, arrays_of(delta), with_prompt)

    def whole(self) -> GenerateResult:
        choice = self.choices[0]
        answer = choice.so_far()
        return self._result(choice, answer, self._logprobs(answer.scores), arrays_of(answer), True)

    @cached_property
    def _encoded(self) -> dict[str, bytearray]:
        """The JSON inside each list of log-probabilities so far: no token is encoded twice."""
        return {key: bytearray() for key in self._logprobs([])}

    def _encode(self, scores: list[TokenLogprob]) -> None:
        for key, entries in self._logprobs(scores).items():
            more = msgspec.json.encode(entries)[1:-1]
            self.hold(len(more) + 1)
            items = self._encoded.setdefault(key, bytearray())
            items += b"," + more if items else more

    def _logprobs(self, scores: list[TokenLogprob]) -> GenerateLogprobs:
        lists, entry = GenerateLogprobs(), self._entry
        if self.options.logprobs:
            lists["output_token_logprobs"] = [entry(s.token_id, s.logprob) for s in scores]
        if scores and scores[0].top_logprobs:
            lists["output_top_logprobs"] = [[entry(*r) for r in s.top_logprobs] for s in scores]
        return lists

    def _result(
        self,
        choice: ReplyChoice,
        answer: Delta,
        logprobs: GenerateLogprobs,
        arrays: OutputArrays,
        with_prompt: bool,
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
        if with_prompt and self.options.token_ids:
            result["prompt_token_ids"] = choice.plan.prompt.token_ids
        if arrays:
            result["outputs"] = arrays
        return result

    def _entry(self, token_id: int, logprob: float) -> tuple[float, int, str | None]:
        if not self.options.token_texts:
            return logprob, token_id, None
        return logprob, token_id, self.vocabulary.bytes_of(token_id).decode(errors="replace")


def _finish_reason(answer: Delta) -> GenerateFinishReason | None:
    if answer.finish_reason == "length":
        return {"type": "length", "length": len(answer.token_ids)}
    if answer.finish_reason == "stop":
        return {"type": "stop", "matched": answer.stopped_by or answer.token_ids[-1]}
    return None
