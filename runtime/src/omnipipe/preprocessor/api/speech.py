"""`/v1/audio/speech`: a grammar makes the thinker repeat the text, and the talker speaks it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, TypedDict

from msgspec import structs
from pydantic import Field, StringConstraints

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common import parsing, schema
from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice, Shape
from omnipipe.preprocessor.api.common.route import Route
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.http.connection import Blob
from omnipipe.preprocessor.output import audio_formats
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.request import Request, RequestMessage
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Choice, Outputs, Speech

_INSTRUCTION = "Read this text aloud, word for word:\n"
_FRAMES_PER_CHARACTER = 12
_SPARE_FRAMES = 25
"""These stop a talker that never ends, after about 1 s of audio a character, plus 2 s."""
_MEDIA_TYPES: dict[audio_formats.Format, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm16": "audio/pcm",
}


class SpeechRequest(schema.Body):
    refused: ClassVar = {"speed": (1,)}

    model: str = ""
    input: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4096)]
    voice: Annotated[str, Field(max_length=64)] = Field(
        "", description="One of the model's voices, or one of OpenAI's names."
    )
    instructions: str = Field("", description="The system prompt. It cannot change the words.")
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = Field(
        "mp3", description="`pcm` is sent while it is spoken; the others come whole."
    )
    stream_format: Literal["audio", "sse"] = "audio"
    temperature: schema.Temperature = Speech("").temperature
    seed: schema.Seed | None = None


class SpeechUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int


class SpeechDelta(TypedDict):
    type: Literal["speech.audio.delta"]
    audio: Blob


class SpeechDone(TypedDict):
    type: Literal["speech.audio.done"]
    usage: SpeechUsage
    finish_reason: str


@dataclass(frozen=True, kw_only=True)
class SpeechOptions(ReplyOptions):
    as_events: bool


def parse_speech(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    asked = parsing.read(body, SpeechRequest)
    served = served.named(asked.model)
    if served.capabilities.voice is None:
        raise RequestError(f"{served.name} does not speak", "unsupported_modality", param="model")
    frames = _SPARE_FRAMES + _FRAMES_PER_CHARACTER * len(asked.input)
    speech = Speech(
        served.capabilities.voice_named(asked.voice),
        min(frames, schema.MAX_SPEECH_FRAMES),
        asked.temperature,
    )
    sampling = parsing.sampling(schema.SamplingFields(temperature=0, seed=asked.seed), served, None)
    most_tokens = len(asked.input.encode()) + 1
    system = (RequestMessage("system", (asked.instructions,)),) if asked.instructions else ()
    request = Request(
        adapter=served.adapter,
        messages=(*system, RequestMessage("user", (_INSTRUCTION + asked.input,))),
        options=served.media.options,
        sampling=structs.replace(sampling, max_tokens=most_tokens, grammar=Choice((asked.input,))),
        max_tokens=None,
        stop=(),
        outputs=Outputs(audio=True, speech=speech),
        prompt_param="input",
        length_advice="To make it fit, send the text in shorter parts",
    )
    parsing.check_prompt(request, served)
    form = "pcm16" if asked.response_format == "pcm" else asked.response_format
    as_events = asked.stream_format == "sse"
    return request, SpeechOptions(form == "pcm16", audio_format=form, as_events=as_events)


class SpeechReply(Reply):
    options: SpeechOptions
    _finish_reason = ""

    @property
    def sends_events(self) -> bool:
        return self.options.as_events

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterator[SpeechDelta | SpeechDone]:
        if (samples := delta.outputs.get("audio")) is not None and len(samples):
            yield _delta(audio_formats.pcm16(samples))
        if delta.finish_reason and self.sends_events:
            yield self._done(delta.finish_reason)

    def whole(self) -> SpeechDelta:
        answer, form = self.choices[0].so_far(), self.options.audio_format
        assert form
        self._finish_reason = answer.finish_reason or ""
        samples, rate = answer.outputs["audio"], answer.outputs["sample_rate"]
        return _delta(audio_formats.encode(samples, rate, form))

    async def send_whole(self, body: Shape) -> None:
        await self.send_event(body)
        if self.sends_events:
            await self.send_event(self._done(self._finish_reason))
        await self.end_stream()

    async def send_event(self, event: Shape) -> None:
        if self.sends_events:
            await self.client.send_event(event)
            return
        audio, form = event["audio"], self.options.audio_format
        assert isinstance(audio, Blob) and form
        headers = {"content-type": _MEDIA_TYPES[form]}
        if self._finish_reason:
            headers["x-finish-reason"] = self._finish_reason
        await self.client.send_bytes(bytes(audio.content), headers)

    async def end_stream(self) -> None:
        if not self.sends_events:
            await self.send_event(_delta(b""))  # sends the headers if there was no audio
        await self.client.end_events(done=self.sends_events)

    def _done(self, finish_reason: str) -> SpeechDone:
        counts = self.usage()
        usage = SpeechUsage(
            input_tokens=counts["prompt_tokens"],
            output_tokens=counts["completion_tokens"],
            total_tokens=counts["total_tokens"],
        )
        return SpeechDone(type="speech.audio.done", usage=usage, finish_reason=finish_reason)


def _delta(content: bytes) -> SpeechDelta:
    return SpeechDelta(type="speech.audio.delta", audio=Blob(memoryview(content)))


ROUTE = Route(
    name="speech",
    path="/v1/audio/speech",
    parser=lambda _: parse_speech,
    reply=SpeechReply,
    summary="Speak exactly the given text.",
    request=SpeechRequest,
    whole=None,
    events=(SpeechDelta, SpeechDone),
    file_types=tuple(_MEDIA_TYPES.values()),
)
