"""`POST /generate`, in SGLang's shape: exact token ids in and out, with media."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from msgspec.structs import replace
from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat import constraints
from omnipipe.preprocessor.api.common import parsing, schema, structured
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.sources import Sources
from omnipipe.preprocessor.api.common.validation import unsupported
from omnipipe.preprocessor.request import MediaRef, Request, RequestMessage
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import KINDS, Kind, Sampling


def _located(value: object) -> object:
    """A source, or SGLang's ways to wrap one."""
    if isinstance(value, dict) and len(value) == 1:
        return value.get("video_path", value.get("url", value))
    return value


Wrapped = Annotated[str, BeforeValidator(_located, str | dict[Literal["url", "video_path"], str])]
_SOURCES = TypeAdapter(schema.Items[Wrapped])


def _data(value: object) -> object:
    """A source, or a list whose items are sources or, for a batch, each prompt's own list."""
    if not isinstance(value, list):
        return _SOURCES.validate_python([value])[0]
    if any(item is None or isinstance(item, list) for item in value):
        return [_SOURCES.validate_python(schema.listed(item or [])) for item in value]
    return _SOURCES.validate_python(value)


_Data = str | list[str] | list[list[str]]
Data = Annotated[_Data, PlainValidator(_data, Wrapped | list[Wrapped | list[Wrapped] | None])]


class SamplingParams(schema.SamplingFields, structured.SGLangConstraints):
    home: ClassVar = "in sampling_params"
    ignored: ClassVar = frozenset({"stream_interval"})

    max_new_tokens: schema.MaxTokens | None = None
    min_new_tokens: schema.MaxTokens = 0
    sampling_seed: schema.Seed | None = None


class GenerateRequest(schema.Body, schema.PeerFields, schema.MediaFields):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)
    ignored: ClassVar = frozenset({"conversation_id", "log_metrics", "no_logs", "routing_key"})
    refused: ClassVar = {
        "background": (False,),
        "input_embeds": (),
        "require_reasoning": (False,),
        "return_bytes": (False,),
        "return_entropy": (False,),
        "token_ids_logprob": ([],),
    }

    rid: Annotated[str, Field(max_length=256)] = ""
    lora_path: str = Field("", description="The name of an adapter. Default: the base model.")
    text: schema.Prompts | None = None
    input_ids: schema.Prompts | None = None
    image_data: Data = Field([])
    video_data: Data = Field([])
    audio_data: Data = Field([])
    sampling_params: SamplingParams = SamplingParams()
    stream: bool = False
    return_logprob: bool = False
    top_logprobs_num: schema.TopLogprobs = 0
    logprob_start_len: Annotated[int, Field(ge=-1, lt=2**31 - 1)] = -1
    return_text_in_logprobs: bool = False
    return_prompt_token_ids: bool = True
    return_outputs: schema.Items[schema.OutputKey] = Field([])
    audio: schema.Voice | None = None


def parse_generate(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    fields = parsing.read(body, GenerateRequest)
    served = served.named(fields.lora_path, "lora_path")
    params, sources = fields.sampling_params, Sources(served, body)
    place, prompts = _prompts(fields)
    media = [_media(fields, kind, len(prompts), sources) for kind in KINDS]
    request = Request(
        adapter=served.adapter,
        messages=tuple(RequestMessage("user", sum(own, ())) for own in zip(*media, strict=True)),
        options=parsing.options(fields, served),
        sampling=_sampling(fields, served),
        max_tokens=params.max_new_tokens,
        stop=tuple(filter(None, params.stop)),
        raw_prompts=parsing.raw_prompts(place, prompts, has_media=True),
        n=params.n,
        detokenizer=parsing.detokenizer_options(params),
        outputs=constraints.outputs(fields.return_outputs, fields.audio, params, served),
    )
    prompt_top = request.sampling.prompt_logprobs
    if request.outputs.speech and request.stop:
        raise unsupported("sampling_params.stop", constraints.WOULD_BE_SPOKEN)
    if request.outputs.speech and prompt_top is not None:
        raise unsupported("logprob_start_len", constraints.NOT_WITH_SPEECH)
    parsing.check_prompt(request, served, place)
    lengths = "sampling_params.max_new_tokens", "sampling_params.min_new_tokens"
    parsing.check_lengths(request, *lengths, scores_prompt=prompt_top is not None)
    parsing.check_frame_sampling(fields, request)
    return request, ReplyOptions(
        stream=fields.stream,
        logprobs=fields.return_logprob,
        token_ids=fields.return_prompt_token_ids,
        id=fields.rid,
        token_texts=fields.return_text_in_logprobs,
        prompt_logprobs=prompt_top,
        prompt_logprobs_from=max(0, fields.logprob_start_len),
    )


def _prompts(fields: GenerateRequest) -> tuple[str, list[schema.PromptContent]]:
    match fields.text, fields.input_ids:
        case list() as texts, None if all(isinstance(text, str) for text in texts):
            return "text", texts
        case None, list() as lists if all(isinstance(ids, list) for ids in lists):
            return "input_ids", lists
    raise RequestError("give either text as a string, or input_ids as a list", "invalid_value")


def _media(
    fields: GenerateRequest, kind: Kind, prompts: int, sources: Sources
) -> list[tuple[MediaRef, ...]]:
    """Each prompt's media of this kind. In a batch, a bare source is shown to every prompt."""
    name = f"{kind}_data"
    data: _Data = getattr(fields, name)

    def refs(place: str, given: Sequence[str]) -> tuple[MediaRef, ...]:
        return tuple(sources.media_ref(f"{place}[{i}]", kind, s) for i, s in enumerate(given))

    if isinstance(data, str) or not data:
        return [refs(name, [data] if isinstance(data, str) else [])] * prompts
    if prompts == 1 and isinstance(data[0], str):
        return [refs(name, data)]
    if len(data) != prompts:
        why = f"it has {len(data)} items for {prompts} prompts; give one, or one list, for each"
        raise RequestError(why, "invalid_value", param=name)
    return [
        (sources.media_ref(f"{name}[{index}]", kind, own),)
        if isinstance(own, str)
        else refs(f"{name}[{index}]", own)
        for index, own in enumerate(data)
    ]


def _sampling(fields: GenerateRequest, served: ServedModel) -> Sampling:
    params, within = fields.sampling_params, "sampling_params."
    if params.sampling_seed is not None:
        params = params.model_copy(update={"seed": params.sampling_seed})
    # As in SGLang, no filter that the checkpoint advises applies unless a trainer asks for it.
    plain = Sampling(served.sampling.max_tokens, stop_token_ids=served.sampling.stop_token_ids)
    top = fields.top_logprobs_num if fields.return_logprob else None
    sampling = parsing.sampling(params, served, top, plain, within)
    sampling = replace(sampling, min_tokens=max(params.min_tokens, params.min_new_tokens))
    if (start := fields.logprob_start_len) >= 0:
        sampling = replace(sampling, prompt_logprobs=top, prompt_logprobs_start=start + 1)
    asked = structured.constraint_of(params, within)
    return parsing.constrained(sampling, asked.rule if asked else None)
