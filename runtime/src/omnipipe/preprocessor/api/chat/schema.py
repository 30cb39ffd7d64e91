"""The body of a chat completion request."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter
from pydantic_core import PydanticCustomError

from omnipipe.preprocessor.api.common import schema
from omnipipe.preprocessor.api.common.schema import Items, JsonSchema, Length, Strict, Voice
from omnipipe.protocol.prompt import MAX_TOP_LOGPROBS

Mode = Literal["none", "auto", "required"]
SourceList = Annotated[Items[str], BeforeValidator(schema.listed, str | list[str])]


def _located(value: object) -> object:
    return {"url": value} if isinstance(value, str) else value


def _parts(value: object) -> object:
    parts = value if isinstance(value, list) else [value]
    if len(parts) > schema.MAX_PARTS:
        raise PydanticCustomError("parts", f"a message may have at most {schema.MAX_PARTS} parts")
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _typed(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


class Location(Strict):
    url: str


class ImageLocation(Location):
    detail: Literal["auto", "low", "high"] = "auto"


class InlineAudio(Strict):
    data: str
    format: str = Field("", description="Ignored: the format is told from the bytes.")


class TextPart(Strict):
    type: Literal["text"]
    text: str


class ImagePart(Strict):
    type: Literal["image_url"]
    image_url: Annotated[ImageLocation, BeforeValidator(_located, ImageLocation | str)]


class VideoPart(Strict):
    type: Literal["video_url"]
    video_url: Annotated[Location, BeforeValidator(_located, Location | str)]


class FramesPart(Strict):
    type: Literal["video"]
    video: Annotated[Items[str], Field(min_length=1)]


class AudioPart(Strict):
    type: Literal["audio_url"]
    audio_url: Annotated[Location, BeforeValidator(_located, Location | str)]


class InlineAudioPart(Strict):
    type: Literal["input_audio"]
    input_audio: InlineAudio


Part = TextPart | ImagePart | VideoPart | FramesPart | AudioPart | InlineAudioPart


class CalledFunction(Strict):
    name: str
    arguments: str = ""
    parsed_arguments: Any = None


class EarlierCall(Strict):
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction
    index: int = 0


class EarlierAudio(Strict):
    id: str = ""
    transcript: str | None = None
    data: str = ""
    expires_at: int = 0
    sample_rate: int = 0


class ChatMessage(Strict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        Items[Annotated[Part, Field(discriminator="type")]],
        BeforeValidator(_parts, str | Part | list[str | Part]),
    ] = []
    reasoning_content: str = ""
    tool_calls: Items[EarlierCall] = []
    tool_call_id: str = ""
    audio: EarlierAudio | None = None
    # Clients send these back with a message that they got; the chat templates have no use for them.
    name: str = ""
    annotations: list[Any] = []
    parsed: Any = None


class Function(Strict):
    name: Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]
    description: str = ""
    parameters: JsonSchema = {}
    strict: bool = False


class Tool(Strict):
    type: Literal["function"]
    function: Function


class ChosenFunction(Strict):
    name: str = ""


class ToolChoice(Strict):
    type: Literal[Mode, "function"] = "auto"
    function: ChosenFunction = ChosenFunction()


class NamedSchema(Strict):
    name: str = ""
    description: str = ""
    content: JsonSchema = Field(alias="schema")
    strict: bool = Field(True, description="Ignored: an answer always follows its schema.")


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None


def _voice_or_sources(value: object) -> object:
    # A union would report the faults of both readings.
    if isinstance(value, dict):
        return Voice.model_validate(value)
    return _SOURCES.validate_python(value)


_SOURCES = TypeAdapter(SourceList)
_Audio = Voice | str | list[str]


class TemplateOptions(Strict):
    enable_thinking: bool | None = None


class ChatRequest(schema.Body, schema.SamplingFields, schema.MediaFields):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)
    ignored: ClassVar = frozenset(
        {
            "metadata",
            "prediction",
            "prompt_cache_key",
            "prompt_cache_retention",
            "safety_identifier",
            "service_tier",
            "store",
            "user",
        }
    )
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "function_call": ("none", "auto"),
        "functions": ([],),
        "n": (1,),
        "verbosity": ("medium",),
        "web_search_options": (),
    }

    model: str = ""
    messages: Annotated[Items[ChatMessage], Field(min_length=1)]
    images: SourceList = []
    videos: SourceList = []
    video: SourceList = []
    audios: SourceList = []
    audio: Annotated[Voice | list[str], PlainValidator(_voice_or_sources, _Audio)] = []

    max_completion_tokens: Length | None = None
    max_tokens: Length | None = None
    modalities: Items[Literal["text", "audio"]] = ["text"]
    tools: Annotated[Items[Tool], Field(max_length=schema.MAX_TOOLS)] = []
    tool_choice: Annotated[ToolChoice, BeforeValidator(_typed, ToolChoice | Mode)] = ToolChoice()
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat()
    reasoning_effort: Literal["none"] | None = None
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    stream: bool = False
    stream_options: schema.StreamOptions = schema.StreamOptions()
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] = 0
    return_token_ids: bool = False
    return_outputs: Items[schema.OutputKey] = []
