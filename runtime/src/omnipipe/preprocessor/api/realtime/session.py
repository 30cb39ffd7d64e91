"""A call's settings as the client writes them, and how an update changes them."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator, ValidationInfo
from pydantic_core import PydanticCustomError

from omnipipe.preprocessor.api.chat.schema import Effort, Mode
from omnipipe.preprocessor.api.common import schema
from omnipipe.preprocessor.api.common.schema import Items, JsonSchema, Strict
from omnipipe.preprocessor.api.realtime.audio import Encoding, rate_of

Milliseconds = Annotated[int, Field(ge=0, le=30_000)]

_GROUPS = ("audio", "input", "output")
"""An update changes only the fields that it names in these. Any other object is replaced."""
_SWITCHES = ("transcription", "turn_detection")
"""Null turns these off. It leaves any other field as it is."""


class AudioFormat(Strict):
    type: Encoding = "audio/pcm"
    rate: Literal[8000, 24000] | None = None

    def model_post_init(self, _: object) -> None:
        if self.rate not in (None, rate := rate_of(self.type)):
            raise PydanticCustomError("rate", f"the rate of {self.type} is {rate}")


_PCM = AudioFormat(rate=24000)


class Transcription(Strict):
    ignored: ClassVar = frozenset({"delay", "keywords", "languages", "model"})

    language: str | None = None
    prompt: Annotated[str, Field(max_length=4096)] | None = None


class _Detection(Strict):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Detection):
    type: Literal["server_vad"] = "server_vad"
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    prefix_padding_ms: Milliseconds = 300
    silence_duration_ms: Milliseconds = 500
    idle_timeout_ms: Annotated[int, Field(ge=1000, le=600_000)] | None = None


class SemanticVad(_Detection):
    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"

    def by_silence(self) -> ServerVad:
        """Nothing here judges whether a sentence is complete, so eagerness sets the silence."""
        silence = {"low": 1200, "high": 300}.get(self.eagerness, 600)
        return ServerVad(silence_duration_ms=silence, **self.model_dump(include=_DETECTION_FIELDS))


_DETECTION_FIELDS = set(_Detection.model_fields)


class AudioInput(Strict):
    ignored: ClassVar = frozenset({"noise_reduction"})

    format: AudioFormat = _PCM
    transcription: Transcription | None = None
    turn_detection: Annotated[ServerVad | SemanticVad, Field(discriminator="type")] | None = None


class AudioOutput(Strict):
    refused: ClassVar = {"speed": (1,)}

    format: AudioFormat = _PCM
    voice: Annotated[str, Field(max_length=64)] | None = None
    max_frames: Annotated[int, Field(ge=1, le=schema.MAX_SPEECH_FRAMES)] | None = None


class Audio(Strict):
    input: AudioInput = AudioInput()
    output: AudioOutput = AudioOutput()


class Tool(Strict):
    type: Literal["function"] = "function"
    name: str
    description: str | None = None
    parameters: JsonSchema | None = None
    strict: bool | None = None


class ChosenTool(Strict):
    type: Literal["function"]
    name: str


class TokenLimits(Strict):
    post_instructions: schema.Length | None = None


class Retention(Strict):
    type: Literal["retention_ratio"]
    retention_ratio: Annotated[float, Field(ge=0, le=1)]
    token_limits: TokenLimits = TokenLimits()


class Reasoning(Strict):
    effort: Effort | None = None


def _word_or(model: type[Strict], *words: str) -> PlainValidator:
    """A union would report the faults of both readings."""

    def read(value: object, info: ValidationInfo) -> object:
        if isinstance(value, dict):
            return model.model_validate(value, context=info.context)
        if value not in words:
            raise PydanticCustomError("word", f"input should be {', '.join(words)} or an object")
        return value

    return PlainValidator(read, str | model)


class Session(schema.SamplerFields):
    """The sampler's fields, `return_details` and `audio.output.max_frames` are not OpenAI's."""

    ignored: ClassVar = frozenset({"expires_at", "id", "object", "tracing"})
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "include": ([],),
        "prompt": (),
        "modalities": (),
        "voice": (),
        "input_audio_format": (),
        "turn_detection": (),
    }
    instead: ClassVar = {
        "prompt": "send instructions",
        "modalities": "that is the beta protocol's name for output_modalities",
        "voice": "that is the beta protocol's name for audio.output.voice",
        "input_audio_format": "that is the beta protocol's name for audio.input.format",
        "turn_detection": "that is the beta protocol's name for audio.input.turn_detection",
    }

    type: Literal["realtime"] = "realtime"
    model: str
    instructions: str = ""
    output_modalities: Annotated[Items[Literal["text", "audio"]], Field(min_length=1, max_length=2)]
    audio: Audio = Audio()
    tools: Annotated[Items[Tool], Field(max_length=schema.MAX_TOOLS)] = []
    tool_choice: Annotated[Mode | ChosenTool, _word_or(ChosenTool, "none", "auto", "required")] = (
        "auto"
    )
    parallel_tool_calls: bool | None = None
    max_output_tokens: schema.Length | Literal["inf"] = "inf"
    truncation: Annotated[str | Retention, _word_or(Retention, "auto", "disabled")] = "auto"
    reasoning: Reasoning | None = None
    return_details: bool | None = None

    @property
    def speaks(self) -> bool:
        return "audio" in self.output_modalities

    @property
    def detection(self) -> ServerVad | None:
        given = self.audio.input.turn_detection
        return given.by_silence() if isinstance(given, SemanticVad) else given

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, serialize_as_any=True)


def merged(current: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(current)
    for name, value in update.items():
        if name in _GROUPS and isinstance(value, dict) and name in current:
            result[name] = merged(current[name], value)
        elif value is not None or name in _SWITCHES:
            result[name] = value
    return result
