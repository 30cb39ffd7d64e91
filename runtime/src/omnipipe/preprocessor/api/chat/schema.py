"""The body of a chat completion request."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter, ValidationInfo
from pydantic_core import PydanticCustomError

from omnipipe.preprocessor.api.chat.parts import Annotatable, Part
from omnipipe.preprocessor.api.common import schema
from omnipipe.preprocessor.api.common.schema import Items, JsonSchema, Strict, Voice
from omnipipe.preprocessor.api.common.structured import ConstraintFields

Mode = Literal["none", "auto", "required"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
SourceList = Annotated[Items[str], BeforeValidator(schema.listed, str | list[str])]


def _parts(value: object) -> object:
    parts = value if isinstance(value, list) else [value]
    if len(parts) > schema.MAX_PARTS:
        raise PydanticCustomError("parts", f"a message may have at most {schema.MAX_PARTS} parts")
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def typed(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


class CalledFunction(Annotatable):
    name: str
    arguments: str = ""
    parsed_arguments: Any = None


class EarlierCall(Annotatable):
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


class ChatMessage(Annotatable):
    refused: ClassVar = {
        "function_call": (),
        "images": ([],),
        "refusal": ("",),
        "thinking_blocks": ([],),
    }
    instead: ClassVar = {
        "function_call": "send tool_calls",
        "images": "send images at the top level of the request, or each as an image_url part",
    }

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        Items[Annotated[Part, Field(discriminator="type")]],
        BeforeValidator(_parts, str | Part | list[str | Part]),
    ] = []
    reasoning_content: str = ""
    reasoning: str = Field("", description="vLLM's name for reasoning_content.")
    tool_calls: Items[EarlierCall] = []
    tool_call_id: str = ""
    audio: EarlierAudio | None = None
    # Clients send these back with a message that they got; the chat templates have no use for them.
    name: str = ""
    annotations: list[Any] = []
    parsed: Any = None


class Function(Annotatable):
    name: Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]
    description: str = ""
    parameters: JsonSchema = {}
    strict: bool = False


class Tool(Annotatable):
    ignored: ClassVar = frozenset({"defer_loading"})

    type: Literal["function"]
    function: Function


class ChosenFunction(Strict):
    name: str = ""


class ToolChoice(Strict):
    type: Literal[Mode, "function"] = "auto"
    function: ChosenFunction = ChosenFunction()


def _voice_or_sources(value: object, info: ValidationInfo) -> object:
    # A union would report the faults of both readings.
    if isinstance(value, dict):
        return Voice.model_validate(value, context=info.context)
    return _SOURCES.validate_python(value)


_SOURCES = TypeAdapter(SourceList)
_Audio = Voice | str | list[str]


class TemplateOptions(Strict):
    home: ClassVar = "in chat_template_kwargs"

    enable_thinking: bool | None = None


class ChatRequest(
    schema.Body, schema.OpenAIFields, schema.SamplingFields, ConstraintFields, schema.MediaFields
):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)
    ignored: ClassVar = frozenset({"cache_control", "metadata", "prediction", "store", "verbosity"})
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "add_special_tokens": (False,),
        "chat_template": (),
        "documents": ([],),
        "echo": (False,),
        "function_call": ("none", "auto"),
        "functions": ([],),
        "include_reasoning": (True,),
        "return_meta_info": (False,),
        "return_prompt_token_ids": (False,),
        "separate_reasoning": (True,),
        "stream_reasoning": (True,),
        "web_search_options": (),
    }
    instead: ClassVar = {
        "function_call": "send tool_choice",
        "functions": "send tools",
        "return_prompt_token_ids": "send return_token_ids",
    }

    model: str = ""
    messages: Annotated[Items[ChatMessage], Field(min_length=1)]
    images: SourceList = []
    videos: SourceList = []
    video: SourceList = []
    audios: SourceList = []
    audio: Annotated[Voice | list[str], PlainValidator(_voice_or_sources, _Audio)] = []

    max_completion_tokens: schema.MaxTokens | None = None
    max_tokens: schema.MaxTokens | None = None
    modalities: Items[Literal["text", "audio"]] = ["text"]
    tools: Annotated[Items[Tool], Field(max_length=schema.MAX_TOOLS)] = []
    tool_choice: Annotated[ToolChoice, BeforeValidator(typed, ToolChoice | Mode)] = ToolChoice()
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    continue_final_message: bool = False
    add_generation_prompt: bool = True

    stream: bool = False
    stream_options: schema.StreamOptions = schema.StreamOptions()
    logprobs: bool = False
    top_logprobs: schema.TopLogprobs = 0
    prompt_logprobs: schema.TopLogprobs | None = None
    return_token_ids: bool = False
    return_details: bool = False
    return_outputs: Items[schema.OutputKey] = []
