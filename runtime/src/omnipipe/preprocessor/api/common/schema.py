"""The fields that several routes' requests share."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    PlainValidator,
    ValidationInfo,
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
MAX_N = 16
MAX_GENERATIONS = 1024
"""In one request: its prompts times `n`."""
MAX_CHOICES = 4096

PromptContent = str | list[int]

T = TypeVar("T")
Items = Annotated[list[T], FailFast()]
"""A list that is read only up to its first fault: each fault's report takes a kilobyte."""

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
Stop = Annotated[str, Field(max_length=256)]
_Stops = Stop | Annotated[list[Stop], Field(max_length=MAX_STOPS)]
Length = Annotated[int, Field(ge=1, lt=2**31)]
MaxTokens = Annotated[int, Field(ge=0, lt=2**31)]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]
OutputKey = Literal["hidden_states", "codec_frames"]


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _few_biases(value: object) -> object:
    if isinstance(value, dict) and len(value) > MAX_BIASES:
        raise PydanticCustomError("biases", f"at most {MAX_BIASES} tokens may have a bias")
    return value


def _prompts(value: object) -> object:
    is_batch = isinstance(value, list) and value and isinstance(value[0], str | list)
    prompts = value if is_batch and isinstance(value, list) else [value]
    if len(prompts) > MAX_GENERATIONS:
        raise PydanticCustomError("batch", f"a batch may have at most {MAX_GENERATIONS} prompts")
    for prompt in prompts:
        are_ids = isinstance(prompt, list) and all(type(token) is int for token in prompt)
        if not prompt or not (are_ids or isinstance(prompt, str)):
            raise PydanticCustomError("prompt", "input should be text or token ids, and not empty")
    return prompts


def _one_rate(value: object) -> object:
    """Qwen's tools give a list, with a rate for each video."""
    if not isinstance(value, list):
        return value
    if any(rate != value[0] for rate in value):
        raise PydanticCustomError("rates", "the rates differ; give each video part its own fps")
    return value[0] if value else None


def _shallow(schema: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [schema]
    for _ in range(MAX_SCHEMA_DEPTH):
        inner = (i for outer in level for i in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return schema
    raise PydanticCustomError("deep", f"it is nested more than {MAX_SCHEMA_DEPTH} deep")


Prompts = Annotated[
    list[PromptContent], PlainValidator(_prompts, PromptContent | list[PromptContent])
]
"""One prompt, or a batch."""
JsonSchema = Annotated[dict[str, Any], AfterValidator(_shallow)]


class Rejected(NamedTuple):
    """A field that `model` does not take, in the JSON object `holder`."""

    model: type["Strict"]
    holder: dict[str, object]
    name: str


def _describe_unused(described: dict[str, Any], model: type["Strict"]) -> None:
    for name in sorted(model.all_ignored()):
        described["properties"][name] = {"description": "Ignored."}
    for name, neutral in sorted(model.all_refused().items()):
        described["properties"][name] = {"description": "Not supported.", "enum": [*neutral, None]}


class Strict(BaseModel):
    """A JSON object with no unknown field. A class adds to its bases' `ignored` and `refused`."""

    # Frozen, so that defaults are shared and not copied for each request.
    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=None,
        frozen=True,
        json_schema_extra=_describe_unused,
    )

    ignored: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change an answer, or are only hints."""
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {}
    """Fields that would change it, with the values at which they do not."""
    instead: ClassVar[Mapping[str, str]] = {}
    """What to do in place of sending a refused field."""
    home: ClassVar[str] = ""
    """Where this object stands, told to a client that sends one of its fields elsewhere."""

    @classmethod
    @cache
    def accepted(cls) -> frozenset[str]:
        if cls.model_config.get("validate_by_alias") is False:
            return frozenset(cls.model_fields)
        return frozenset(field.alias or name for name, field in cls.model_fields.items())

    @classmethod
    @cache
    def all_ignored(cls) -> frozenset[str]:
        names = (name for base in cls.__mro__ for name in vars(base).get("ignored", ()))
        return frozenset(names) - cls.accepted()

    @classmethod
    @cache
    def all_refused(cls) -> Mapping[str, tuple[object, ...]]:
        pairs = (p for base in cls.__mro__[::-1] for p in vars(base).get("refused", {}).items())
        taken = cls.accepted() | cls.all_ignored()
        return {name: neutral for name, neutral in pairs if name not in taken}

    @model_validator(mode="before")
    @classmethod
    def _drop_what_changes_nothing(cls, value: object, info: ValidationInfo) -> object:
        """With a list as the context, other unknown fields go there and raise no error."""
        if not isinstance(value, dict):
            return value
        given = {name: item for name, item in value.items() if item is not None}
        if given.keys() <= (accepted := cls.accepted()):
            return given
        for name in [name for name in given if name not in accepted]:
            if name in cls.all_ignored() or given[name] in cls.all_refused().get(name, ()):
                del given[name]
            elif isinstance(info.context, list):
                info.context.append(Rejected(cls, value, name))
                del given[name]
        return given


class Body(Strict):
    """A whole request."""


class PeerFields(Strict):
    """Fields that vLLM or SGLang take on several routes, and that this server does not use."""

    ignored: ClassVar = frozenset(
        {"custom_labels", "request_id", "rid", "session_id", "stream_interval", "user"}
    )
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "cache_salt": (),
        "custom_logit_processor": (),
        "extra_key": (),
        "kv_transfer_params": ({},),
        "lora_path": (),
        "priority": (0,),
        "return_cached_tokens_details": (False,),
        "return_hidden_states": (False,),
        "return_routed_experts": (False,),
        "return_sampling_mask": (False,),
        "return_spec_tokens_details": (False,),
        "return_tokens_as_token_ids": (False,),
        "routed_experts_start_len": (0,),
        "session_params": ({},),
        "truncate_prompt_tokens": (),
        "vllm_xargs": ({},),
    }


class OpenAIFields(PeerFields):
    """Fields of OpenAI's chat completions and responses that this server does not use."""

    ignored: ClassVar = frozenset(
        {
            "prompt_cache_key",
            "prompt_cache_options",
            "prompt_cache_retention",
            "safety_identifier",
            "service_tier",
        }
    )
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {"moderation": ()}


class Voice(Strict):
    voice: Annotated[str, Field(max_length=64)] = ""
    format: Format | None = None
    max_frames: Annotated[int, Field(ge=1, le=MAX_SPEECH_FRAMES)] | None = None
    temperature: Temperature | None = None


class StreamOptions(Strict):
    include_usage: bool = False
    include_obfuscation: bool = False
    refused: ClassVar = {"continuous_usage_stats": (False,)}


class ProcessorOptions(Strict):
    """vLLM's spellings of the media options."""

    home: ClassVar = "in mm_processor_kwargs"
    refused: ClassVar = {"do_resize": (True,)}

    min_pixels: Count | None = None
    max_pixels: Count | None = None
    total_pixels: Count | None = None
    fps: Annotated[Rate | None, BeforeValidator(_one_rate, Rate | list[Rate])] = None
    do_sample_frames: bool | None = None
    max_frames: Count | None = None
    use_audio_in_video: bool | None = None
    seconds_per_chunk: Rate | None = None
    position_id_per_seconds: Rate | None = None
    sampling_rate: Count | None = None


class MediaFields(Strict, MediaOptions):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)

    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {"media_io_kwargs": ({},)}

    mm_processor_kwargs: ProcessorOptions = ProcessorOptions()


class SamplerFields(Strict):
    """How each token is drawn."""

    temperature: Temperature | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0, le=2)] | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    seed: Seed | None = None


class SamplingFields(SamplerFields):
    ignored: ClassVar = frozenset({"spaces_between_special_tokens"})
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "allowed_token_ids": (),
        "bad_words": ([],),
        "best_of": (1,),
        "custom_params": ({},),
        "early_stopping": (False,),
        "length_penalty": (1,),
        "stop_regex": ([],),
        "structural_tag": (),
        "use_beam_search": (False,),
    }

    n: Annotated[int, Field(ge=1, le=MAX_N)] = 1
    min_tokens: MaxTokens = 0
    logit_bias: Annotated[dict[TokenId, Bias], BeforeValidator(_few_biases)] = {}
    stop: Annotated[Items[Stop], Field(max_length=MAX_STOPS), BeforeValidator(listed, _Stops)] = []
    stop_token_ids: Annotated[Items[TokenId], Field(max_length=256)] = []
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    no_stop_trim: bool = Field(False, description="SGLang's include_stop_str_in_output.")
