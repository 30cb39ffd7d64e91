"""The body of a chat completion request, and what other routes share with it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    PlainValidator,
    TypeAdapter,
    model_validator,
)
from pydantic_core import PydanticCustomError

from omnipipe.preprocessor.output.audio_formats import Format
from omnipipe.protocol.prompt import MAX_TOP_LOGPROBS
from omnipipe.protocol.settings import Count, MediaOptions, Rate

MAX_SCHEMA_DEPTH = 64
MAX_SPEECH_FRAMES = 4096
MAX_BIASES = 1024
MAX_PARTS = 4096
MAX_TOOLS = 512
MAX_STOPS = 16

_Prompt = str | list[int]

T = TypeVar("T")
Items = Annotated[list[T], FailFast()]
"""A list that is read only up to its first fault: each fault's report takes a kilobyte."""

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
Stop = Annotated[str, Field(max_length=256)]
_Stops = Stop | Annotated[list[Stop], Field(max_length=MAX_STOPS)]
Length = Annotated[int, Field(ge=1, lt=2**31)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]
Mode = Literal["none", "auto", "required"]
OutputKey = Literal["hidden_states", "codec_frames"]


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _located(value: object) -> object:
    return {"url": value} if isinstance(value, str) else value


def _parts(value: object) -> object:
    parts = value if isinstance(value, list) else [value]
    if len(parts) > MAX_PARTS:
        raise PydanticCustomError("parts", f"a message may have at most {MAX_PARTS} parts")
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _few_biases(value: object) -> object:
    if isinstance(value, dict) and len(value) > MAX_BIASES:
        raise PydanticCustomError("biases", f"at most {MAX_BIASES} tokens may have a bias")
    return value


def _typed(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


def _one_prompt(value: object) -> object:
    if isinstance(value, list) and value and isinstance(value[0], str | list):
        if len(value) > 1:
            raise PydanticCustomError("batch", "a batch is not supported; send each prompt alone")
        value = value[0]
    are_ids = isinstance(value, list) and all(type(token) is int for token in value)
    if not value or not (are_ids or isinstance(value, str)):
        raise PydanticCustomError("prompt", "input should be text or token ids, and not empty")
    return value


def _shallow(schema: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [schema]
    for _ in range(MAX_SCHEMA_DEPTH):
        inner = (i for outer in level for i in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return schema
    raise PydanticCustomError("deep", f"it is nested more than {MAX_SCHEMA_DEPTH} deep")


Sources = Annotated[Items[str], BeforeValidator(listed, str | list[str])]
OnePrompt = Annotated[str | list[int], PlainValidator(_one_prompt, _Prompt | tuple[_Prompt])]
JsonSchema = Annotated[dict[str, Any], AfterValidator(_shallow)]


class Strict(BaseModel):
    # Frozen, so that defaults are shared and not copied for each request.
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, alias_generator=None, frozen=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        return {name: item for name, item in value.items() if item is not None}


class Body(Strict):
    ignored: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change an answer."""
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {}
    """Fields that would change it, with the values at which they do not."""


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


class Voice(Strict):
    voice: Annotated[str, Field(max_length=64)] = ""
    format: Format | None = None
    max_frames: Annotated[int, Field(ge=1, le=MAX_SPEECH_FRAMES)] | None = None
    temperature: Temperature | None = None


def _voice_or_sources(value: object) -> object:
    # A union would report the faults of both readings.
    if isinstance(value, dict):
        return Voice.model_validate(value)
    return _SOURCES.validate_python(value)


_SOURCES = TypeAdapter(Sources)
_Audio = Voice | str | list[str]


class TemplateOptions(Strict):
    enable_thinking: bool | None = None


class StreamOptions(Strict):
    include_usage: bool = False
    include_obfuscation: bool = False


class ProcessorOptions(Strict):
    """vLLM's spellings of the media options."""

    min_pixels: Count | None = None
    max_pixels: Count | None = None
    total_pixels: Count | None = None
    fps: Rate | None = None
    max_frames: Count | None = None
    use_audio_in_video: bool | None = None
    seconds_per_chunk: Rate | None = None
    position_id_per_seconds: Rate | None = None
    sampling_rate: Count | None = None


class MediaFields(Strict, MediaOptions):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)

    mm_processor_kwargs: ProcessorOptions = ProcessorOptions()


class SamplingFields(Strict):
    temperature: Temperature | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0, le=2)] | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: Annotated[dict[TokenId, Bias], BeforeValidator(_few_biases)] = {}
    seed: Seed | None = None
    stop: Annotated[Items[Stop], Field(max_length=MAX_STOPS), BeforeValidator(listed, _Stops)] = []
    stop_token_ids: Annotated[Items[TokenId], Field(max_length=256)] = []
    ignore_eos: bool = False


class ChatRequest(Body, SamplingFields, MediaFields):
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
    images: Sources = []
    videos: Sources = []
    video: Sources = []
    audios: Sources = []
    audio: Annotated[Voice | list[str], PlainValidator(_voice_or_sources, _Audio)] = []

    max_completion_tokens: Length | None = None
    max_tokens: Length | None = None
    modalities: Items[Literal["text", "audio"]] = ["text"]
    tools: Annotated[Items[Tool], Field(max_length=MAX_TOOLS)] = []
    tool_choice: Annotated[ToolChoice, BeforeValidator(_typed, ToolChoice | Mode)] = ToolChoice()
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat()
    reasoning_effort: Literal["none"] | None = None
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] = 0
    return_token_ids: bool = False
    return_outputs: Items[OutputKey] = []
