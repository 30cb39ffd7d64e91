"""The fields that several routes' requests share."""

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
    model_validator,
)
from pydantic_core import PydanticCustomError

from omnipipe.preprocessor.output.audio_formats import Format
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
OutputKey = Literal["hidden_states", "codec_frames"]


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _few_biases(value: object) -> object:
    if isinstance(value, dict) and len(value) > MAX_BIASES:
        raise PydanticCustomError("biases", f"at most {MAX_BIASES} tokens may have a bias")
    return value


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


class Voice(Strict):
    voice: Annotated[str, Field(max_length=64)] = ""
    format: Format | None = None
    max_frames: Annotated[int, Field(ge=1, le=MAX_SPEECH_FRAMES)] | None = None
    temperature: Temperature | None = None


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
