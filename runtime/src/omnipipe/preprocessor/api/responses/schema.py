"""The body of a request to `/v1/responses`. Chat's schema checks what the two have in common."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

from omnipipe.preprocessor.api.chat.parts import Annotatable
from omnipipe.preprocessor.api.chat.schema import Effort, Mode, TemplateOptions, typed
from omnipipe.preprocessor.api.common import schema
from omnipipe.preprocessor.api.common.schema import Items, Strict
from omnipipe.preprocessor.api.responses import stateless

_ItemType = Literal[
    "message", "reasoning", "function_call", "function_call_output", "item_reference"
]


def _items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


def _parts(value: object) -> object:
    return [{"type": "input_text", "text": value}] if isinstance(value, str) else value


def _only(*types: str, why: str) -> BeforeValidator:
    """Refuses an object for its type, where pydantic would complain of each of its other fields."""

    def check(value: object) -> object:
        if isinstance(value, dict) and value.get("type") not in (None, *types):
            raise PydanticCustomError("type", f"its type must be {' or '.join(types)}; {why}")
        return value

    return BeforeValidator(check)


_NO_HOSTED_TOOLS = "this server runs no tools itself, so offer each as a function"


class InputPart(BaseModel):
    """It also takes the options of chat's parts, such as `max_pixels` and `video_start`."""

    model_config = ConfigDict(extra="allow")

    type: str = Field(
        description="input_text, input_image, input_audio, input_video, input_file, output_text "
        "or refusal; or the type of any of chat's parts, with that part's fields."
    )


_Parts = Annotated[
    Items[InputPart],
    Field(max_length=schema.MAX_PARTS),
    BeforeValidator(_parts, str | list[InputPart]),
]


class InputItem(Annotatable):
    """A message, or an output item that is sent back. Its type says which fields it needs."""

    ignored: ClassVar = frozenset(
        {"caller", "encrypted_content", "parsed_arguments", "phase", "provider_data", "status"}
    )

    type: _ItemType | None = Field(None, description="Default: a message, or a lone id's item.")
    id: str = ""
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: _Parts = []
    summary: _Parts = []
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: _Parts = []


class FunctionTool(Annotatable):
    ignored: ClassVar = frozenset({"defer_loading", "output_schema"})
    refused: ClassVar = {"allowed_callers": (["direct"],), "async": (False,)}

    type: Literal["function"]
    name: str
    description: str = ""
    parameters: schema.JsonSchema = {}
    strict: bool = False


class NamedTool(Strict):
    type: Literal["function"]
    name: str


class ResponseToolChoice(Strict):
    type: Literal[Mode, "function", "allowed_tools"] = "auto"
    name: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: Items[NamedTool] = []


class TextFormat(Strict):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = ""
    description: str = ""
    content: schema.JsonSchema | None = Field(None, alias="schema")
    strict: bool = Field(True, description="Ignored: an answer always follows its schema.")


class TextOptions(Strict):
    ignored: ClassVar = frozenset({"verbosity"})

    format: TextFormat = TextFormat()


class ReasoningOptions(Strict):
    effort: Effort | None = None
    summary: Literal["auto", "concise", "detailed"] | None = Field(
        None, description="Any value gives the whole reasoning as the summary."
    )
    generate_summary: Literal["auto", "concise", "detailed"] | None = None
    context: Literal["auto"] = "auto"
    mode: Literal["standard"] = "standard"


class ResponsesRequest(schema.Body, schema.OpenAIFields, schema.SamplingFields, schema.MediaFields):
    model_config = ConfigDict(alias_generator=None, validate_by_alias=False)
    ignored: ClassVar = frozenset(
        {
            "access_programs",
            "background_options",
            "image",
            "max_tool_calls",
            "storage_routing",
            "stream_options",
        }
    )
    refused: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "background": (False,),
        "context_management": ([],),
        "conversation": ("",),
        "previous_response_id": ("",),
        "prompt": (),
    }
    instead: ClassVar = stateless.INSTEAD_OF_FIELDS

    model: str = ""
    input: Annotated[
        Items[Annotated[InputItem, _only(*get_args(_ItemType), why=_NO_HOSTED_TOOLS)]],
        BeforeValidator(_items, str | list[InputItem]),
    ] = []
    instructions: str = ""
    n: Literal[1] = Field(1, description="A response has one answer; chat completions have more.")
    max_output_tokens: schema.Length | None = None
    tools: Annotated[
        Items[Annotated[FunctionTool, _only("function", why=_NO_HOSTED_TOOLS)]],
        Field(max_length=schema.MAX_TOOLS),
    ] = []
    tool_choice: Annotated[
        ResponseToolChoice, BeforeValidator(typed, ResponseToolChoice | Mode)
    ] = ResponseToolChoice()
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    stream: bool = False
    include: Items[str] = Field([], description="Only message.output_text.logprobs adds anything.")
    top_logprobs: schema.TopLogprobs = 0
    metadata: dict[str, str] = {}
    store: bool = Field(True, description="Nothing is stored. If false, messages get short ids.")
    truncation: Literal["auto", "disabled"] = Field(
        "disabled", description="Ignored: an input that does not fit is always refused."
    )
