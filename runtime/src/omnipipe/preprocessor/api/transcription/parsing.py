"""From a transcription's form to a Request."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common import parsing, schema
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.sources import Sources
from omnipipe.preprocessor.api.common.validation import shortened, unsupported, validated
from omnipipe.preprocessor.api.http.form import read_form
from omnipipe.preprocessor.api.transcription.segments import Segmenter
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.preprocessor.request import Request, RequestMessage
from omnipipe.protocol.errors import RequestError

TOKENS_PER_SECOND = 10
"""Well above the fastest speech, so that no default cuts a transcript short."""
_LISTS = ("include", "keywords", "languages", "timestamp_granularities")


class TranscriptionRequest(schema.Body, schema.SamplerFields):
    ignored: ClassVar = frozenset({"request_id", "stream_include_usage", "user"})
    refused: ClassVar = {
        "chunking_strategy": ("auto",),
        "known_speaker_names": (),
        "known_speaker_references": (),
    }

    model: str = ""
    language: str = ""
    languages: list[str] = Field([], description="With several, the model tells which it hears.")
    prompt: str = ""
    keywords: list[str] = Field([], description="Words to expect; they are added to the prompt.")
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    timestamp_granularities: list[str] = Field([], description="Only `segment`.")
    max_segment_seconds: Annotated[float, Field(ge=5, le=86400)] = Field(
        30, description="A longer recording is cut at pauses into segments of at most this length."
    )
    temperature: schema.Temperature = 0
    stream: bool = False
    include: list[Literal["logprobs"]] = []
    max_completion_tokens: schema.Length | None = Field(
        None, description="For the whole transcript. With it, segments run one after another."
    )


@dataclass(frozen=True, kw_only=True)
class TranscriptionOptions(ReplyOptions):
    form: TranscriptionRequest
    segmenter: Segmenter
    """The Request's own, which has the segments' times once the pipeline has called it."""


def parse_transcription(
    body: Source, served: ServedModel, content_type: str
) -> tuple[Request, ReplyOptions]:
    parts = read_form(body, content_type)
    files = [content for name, content in parts if name == "file"]
    if len(files) != 1 or not files[0]:
        raise RequestError("send one file that is not empty", "invalid_value", param="file")
    form = validated(_fields(parts), TranscriptionRequest)
    served = served.named(form.model)
    _check_format(form)

    recording = Sources(served, body).media_ref("file", "audio", files[0])
    context = "\n".join(filter(None, (form.prompt, ", ".join(form.keywords))))
    system = (RequestMessage("system", (context,)),) if context else ()
    sampling = schema.SamplingFields(
        **form.model_dump(include=set(schema.SamplerFields.model_fields))
    )
    needs_logprobs = bool(form.include) or form.response_format == "verbose_json"
    segmenter = Segmenter(form.max_segment_seconds)
    request = Request(
        adapter=served.adapter,
        messages=(*system, RequestMessage("user", (recording, _instruction(form, served)))),
        options=served.media.options,
        sampling=parsing.sampling(sampling, served, 0 if needs_logprobs else None),
        max_tokens=form.max_completion_tokens,
        stop=(),
        detokenizer=DetokenizerOptions(reasoning=served.capabilities.reasons),
        tokens_per_second=TOKENS_PER_SECOND,
        split=segmenter,
        prompt_param="file",
        length_advice=_length_advice(form, context),
    )
    parsing.check_prompt(request, served, "prompt")
    return request, TranscriptionOptions(
        form.stream, logprobs=needs_logprobs, form=form, segmenter=segmenter
    )


def _fields(parts: list[tuple[str, bytes]]) -> dict[str, object]:
    """The openai client writes a list as `name[]`, and an object's fields as `name[field]`."""
    values = defaultdict(list)
    for name, content in parts:
        if name != "file" and content:
            values[name.partition("[")[0]].append(content.decode(errors="replace"))
    return {name: given if name in _LISTS else given[-1] for name, given in values.items()}


def _check_format(form: TranscriptionRequest) -> None:
    if set(form.timestamp_granularities) - {"segment"}:
        why = "the model gives no times for words; only `segment` is measured"
        raise unsupported("timestamp_granularities", why)
    if form.stream and form.response_format in ("srt", "vtt"):
        raise unsupported("stream", "subtitles come whole; stream json, text or verbose_json")
    if form.include and not form.stream and not form.response_format.endswith("json"):
        raise unsupported("include", "it needs response_format to be json or verbose_json")


def _instruction(form: TranscriptionRequest, served: ServedModel) -> str:
    known = served.capabilities.transcribing
    param, codes = ("language", [form.language]) if form.language else ("languages", form.languages)
    instructions = set()
    for code in codes:
        if (instruction := known.get(code.lower().partition("-")[0])) is None:
            taken = ", ".join(filter(None, known))
            raise unsupported(param, f"{shortened(code)!r} is not one of {taken}")
        instructions.add(instruction)
    return instructions.pop() if len(instructions) == 1 else known[""]


def _length_advice(form: TranscriptionRequest, context: str) -> str:
    advice = f"To make it fit, lower max_segment_seconds from {form.max_segment_seconds:g}"
    advice += "; or shorten the prompt" * bool(context)
    return advice + "; or lower max_completion_tokens" * bool(form.max_completion_tokens)
