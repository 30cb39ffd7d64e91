"""`POST /v1/audio/transcriptions`: the model is asked to write down what it hears."""

from collections.abc import Iterator
from typing import ClassVar, Literal, NotRequired, TypedDict

from pydantic import Field

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common import parsing, schema, shapes
from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice, Shape
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.validation import shortened, unsupported, validated
from omnipipe.preprocessor.api.http.form import read_form
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions, Logprob
from omnipipe.preprocessor.request import Request, RequestMessage
from omnipipe.protocol.errors import RequestError

_TOKENS_A_SECOND = 10
"""Well above the fastest speech, so that no default cuts a transcript short."""


class TranscriptionRequest(schema.Body):
    refused: ClassVar = {
        "chunking_strategy": ("auto",),
        "known_speaker_names": (),
        "known_speaker_references": (),
        "timestamp_granularities": (),
    }

    model: str = ""
    language: str = ""
    prompt: str = ""
    response_format: str = Field("json", json_schema_extra={"enum": ["json", "text"]})
    temperature: schema.Temperature = 0
    stream: bool = False
    include: Literal["logprobs"] | None = None
    max_completion_tokens: schema.Length | None = None
    seed: schema.Seed | None = None


def parse_transcription(
    body: Source, served: ServedModel, content_type: str
) -> tuple[Request, ReplyOptions]:
    parts = read_form(body, content_type)
    files = [content for name, content in parts if name == "file"]
    if len(files) != 1 or not files[0]:
        raise RequestError("send one file that is not empty", "invalid_value", param="file")
    # The openai client writes a list as `name[]`, and an object's fields as `name[field]`.
    fields: dict[str, object] = {
        name.partition("[")[0]: content.decode(errors="replace")
        for name, content in parts
        if name != "file" and content
    }
    request = validated(fields, TranscriptionRequest)
    parsing.check_model(request.model or served.name, served)
    if request.response_format not in ("json", "text"):
        raise unsupported("response_format", "the model gives no times; use json or text")
    plain = request.response_format == "text" and not request.stream
    if plain and request.include:
        raise unsupported("include", "it needs response_format to be json")

    heard = parsing.Sources(served, body).media_ref("file", "audio", files[0])
    context = (RequestMessage("system", (request.prompt,)),) if request.prompt else ()
    sampling = schema.SamplingFields(temperature=request.temperature, seed=request.seed)
    question = Request(
        messages=(
            *context,
            RequestMessage("user", (heard, _instruction(request.language, served))),
        ),
        options=served.media.options,
        sampling=parsing.sampling(sampling, served, 0 if request.include else None),
        max_tokens=request.max_completion_tokens,
        stop=(),
        detokenizer=DetokenizerOptions(reasoning=served.capabilities.reasons),
        tokens_per_second=_TOKENS_A_SECOND,
        prompt_param="file",
        length_advice="Send a shorter file",
    )
    parsing.check_prompt(question, served, "prompt")
    return question, ReplyOptions(request.stream, logprobs=bool(request.include), plain_text=plain)


def _instruction(language: str, served: ServedModel) -> str:
    known = served.capabilities.transcribing
    if (words := known.get(language.lower().partition("-")[0])) is None:
        codes = ", ".join(filter(None, known))
        raise unsupported("language", f"{shortened(language)!r} is not one of {codes}")
    return words


class TranscriptInputDetails(TypedDict):
    audio_tokens: int
    text_tokens: int


class TranscriptUsage(TypedDict):
    type: Literal["tokens"]
    input_tokens: int
    input_token_details: TranscriptInputDetails
    output_tokens: int
    total_tokens: int


class Transcript(TypedDict):
    text: str
    usage: TranscriptUsage
    finish_reason: shapes.FinishReason
    logprobs: NotRequired[list[Logprob]]


class TranscriptDelta(TypedDict):
    type: Literal["transcript.text.delta"]
    delta: str
    logprobs: NotRequired[list[Logprob]]


class TranscriptDone(Transcript):
    type: Literal["transcript.text.done"]


class TranscriptionReply(Reply):
    recalled = ("text", "scores", "finish_reason")

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterator[TranscriptDelta]:
        event = TranscriptDelta(type="transcript.text.delta", delta=delta.text)
        if self.options.logprobs:
            event["logprobs"] = self._logprobs(delta)
        if delta.text or delta.scores:
            yield event

    def last_events(self) -> Iterator[TranscriptDone]:
        yield {"type": "transcript.text.done", **self.whole()}

    def whole(self) -> Transcript:
        (choice,) = self.choices
        answer = choice.so_far()
        heard, given = choice.plan.prompt.num_embeddings, choice.plan.prompt.length
        usage: TranscriptUsage = {
            "type": "tokens",
            "input_tokens": given,
            "input_token_details": {"audio_tokens": heard, "text_tokens": given - heard},
            "output_tokens": choice.completion_tokens,
            "total_tokens": given + choice.completion_tokens,
        }
        assert answer.finish_reason
        transcript = Transcript(text=answer.text, usage=usage, finish_reason=answer.finish_reason)
        if self.options.logprobs:
            transcript["logprobs"] = self._logprobs(answer)
        return transcript

    async def send_whole(self, body: Shape) -> None:
        headers = {"x-finish-reason": str(body["finish_reason"])}
        if self.options.plain_text:
            await self.client.send_text(f"{body['text']}\n", headers)
        else:
            await self.client.send_json(body, headers=headers)

    def _logprobs(self, delta: Delta) -> list[Logprob]:
        return [self.vocabulary.logprob(score.token_id, score.logprob) for score in delta.scores]
