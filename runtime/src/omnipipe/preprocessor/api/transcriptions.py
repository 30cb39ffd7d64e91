"""`POST /v1/audio/transcriptions`: the model is asked to write down what it hears."""

from typing import ClassVar, Literal

from pydantic import Field

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common import parsing, schema
from omnipipe.preprocessor.api.common.reply import Json, Reply
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.validation import shortened, unsupported, validated
from omnipipe.preprocessor.api.http.form import read_form
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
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
        wording=DetokenizerOptions(reasoning=served.capabilities.reasons),
        tokens_a_second=_TOKENS_A_SECOND,
    )
    parsing.check_prompt(question, served, "prompt")
    return question, ReplyOptions(request.stream, logprobs=bool(request.include), plain_text=plain)


def _instruction(language: str, served: ServedModel) -> str:
    known = served.capabilities.transcribing
    if (words := known.get(language.lower().partition("-")[0])) is None:
        codes = ", ".join(filter(None, known))
        raise unsupported("language", f"{shortened(language)!r} is not one of {codes}")
    return words


class TranscriptionReply(Reply):
    recalled = ("text", "scores", "finish_reason")

    def event(self, delta: Delta) -> Json | None:
        if not delta.text and not delta.scores:
            return None
        return {"type": "transcript.text.delta", "delta": delta.text, **self._logprobs(delta)}

    def last_event(self) -> Json:
        return {"type": "transcript.text.done", **self.whole(self.so_far())}

    def whole(self, answer: Delta) -> Json:
        assert self.prompt
        heard, given = (
            sum(medium.num_embeddings for medium in self.prompt.media),
            len(self.prompt_ids),
        )
        usage = {
            "type": "tokens",
            "input_tokens": given,
            "input_token_details": {"audio_tokens": heard, "text_tokens": given - heard},
            "output_tokens": self.completion_tokens,
            "total_tokens": given + self.completion_tokens,
        }
        own = {"text": answer.text, "usage": usage, "finish_reason": answer.finish_reason}
        return {**own, **self._logprobs(answer)}

    async def send_whole(self, body: Json) -> None:
        headers = {"x-finish-reason": str(body["finish_reason"])}
        if self.style.plain_text:
            await self.client.send_text(f"{body['text']}\n", headers)
        else:
            await self.client.send_json(body, headers=headers)

    def _logprobs(self, delta: Delta) -> Json:
        entries = [self.vocabulary.logprob(s.token_id, s.logprob) for s in delta.scores]
        return {"logprobs": entries} if self.style.logprobs else {}
