"""The body of a chat completion request."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from omnipipe.protocol.prompt import MAX_TOP_LOGPROBS
from omnipipe.protocol.settings import Count, MediaOptions, Rate

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stop = Annotated[str, Field(max_length=256)]


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _located(value: object) -> object:
    return {"url": value} if isinstance(value, str) else value


def _parts(value: object) -> object:
    parts = value if isinstance(value, list) else [value]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


Sources = Annotated[list[str], BeforeValidator(_listed)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, alias_generator=None)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        return {name: item for name, item in value.items() if item is not None}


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
    image_url: Annotated[ImageLocation, BeforeValidator(_located)]


class VideoPart(Strict):
    type: Literal["video_url"]
    video_url: Annotated[Location, BeforeValidator(_located)]


class FramesPart(Strict):
    type: Literal["video"]
    video: Annotated[list[str], Field(min_length=1)]


class AudioPart(Strict):
    type: Literal["audio_url"]
    audio_url: Annotated[Location, BeforeValidator(_located)]


class InlineAudioPart(Strict):
    type: Literal["input_audio"]
    input_audio: InlineAudio


Part = TextPart | ImagePart | VideoPart | FramesPart | AudioPart | InlineAudioPart


class ChatMessage(Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[Annotated[Part, Field(discriminator="type")]], BeforeValidator(_parts)]
    # Clients send these back with a message that they got; the chat templates have no use for them.
    name: str = ""
    annotations: list[Any] = []
    tool_calls: list[Any] = []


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


class ChatRequest(Strict, MediaOptions):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)

    model: str = ""
    messages: Annotated[list[ChatMessage], Field(min_length=1)]
    images: Sources = []
    videos: Sources = []
    video: Sources = []
    audios: Sources = []
    audio: Sources = []
    mm_processor_kwargs: ProcessorOptions = ProcessorOptions()

    max_completion_tokens: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    max_tokens: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0, le=2)] | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = {}
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[list[Stop], Field(max_length=16), BeforeValidator(_listed)] = []
    stop_token_ids: Annotated[list[TokenId], Field(max_length=256)] = []
    ignore_eos: bool = False

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] = 0
    return_token_ids: bool = False


WITHOUT_EFFECT = frozenset(
    {
        "metadata",
        "parallel_tool_calls",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    }
)
"""OpenAI's fields that cannot change an answer, and are ignored."""

UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "function_call": ("none", "auto"),
    "functions": ([],),
    "modalities": (["text"],),
    "n": (1,),
    "reasoning_effort": ("none",),
    "response_format": ({"type": "text"},),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "verbosity": ("medium",),
    "web_search_options": (),
}
"""OpenAI's fields that would change an answer, with the values at which they do not."""
