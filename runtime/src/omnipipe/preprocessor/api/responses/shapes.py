"""The shapes of a response, and of the events that stream it."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta

from omnipipe.preprocessor.api.common.shapes import Error
from omnipipe.preprocessor.output.detokenizer import Logprob

Status = Literal["in_progress", "completed", "incomplete"]


class OutputText(TypedDict):
    type: Literal["output_text"]
    text: str
    annotations: list[Any]
    logprobs: list[Logprob]


class ReasoningText(TypedDict):
    type: Literal["reasoning_text", "summary_text"]
    text: str


class OutputMessage(TypedDict):
    type: Literal["message"]
    id: str
    status: Status
    role: Literal["assistant"]
    content: list[OutputText]


class OutputReasoning(TypedDict):
    """The text is in `summary` if the request asked for one, and otherwise in `content`."""

    type: Literal["reasoning"]
    id: str
    status: Status
    summary: list[ReasoningText]
    content: list[ReasoningText]


class OutputCall(TypedDict):
    type: Literal["function_call"]
    id: str
    status: Status
    call_id: str
    name: str
    arguments: str


OutputItem = OutputMessage | OutputReasoning | OutputCall


class ResponseInputDetails(TypedDict):
    cached_tokens: int
    cache_write_tokens: Annotated[int, Meta(description="Always 0: caching costs nothing extra.")]


class ResponseOutputDetails(TypedDict):
    reasoning_tokens: int


class ResponseUsage(TypedDict):
    input_tokens: int
    input_tokens_details: ResponseInputDetails
    output_tokens: int
    output_tokens_details: ResponseOutputDetails
    total_tokens: int


class IncompleteDetails(TypedDict):
    reason: Literal["max_output_tokens"]


class EchoedFields(TypedDict):
    """The fields of the request that a response repeats."""

    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    reasoning: dict[str, Any]
    temperature: float
    text: dict[str, Any]
    tool_choice: str | dict[str, Any]
    tools: list[dict[str, Any]]
    top_p: float


class Response(EchoedFields):
    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Status
    error: None
    incomplete_details: IncompleteDetails | None
    output: list[OutputItem]
    usage: ResponseUsage | None
    store: Annotated[bool, Meta(description="Always false.")]


class _Event(TypedDict):
    sequence_number: NotRequired[Annotated[int, Meta(description="Every event has it.")]]


class _ItemEvent(_Event):
    item_id: str
    output_index: int


class ResponseEvent(_Event):
    type: Literal[
        "response.created", "response.in_progress", "response.completed", "response.incomplete"
    ]
    response: Response


class OutputItemEvent(_Event):
    type: Literal["response.output_item.added", "response.output_item.done"]
    output_index: int
    item: OutputItem


class ContentEvent(_ItemEvent, total=False):
    """A part of an item begins, grows or ends; `type` says which, and so which fields it has."""

    type: str
    content_index: int
    summary_index: int
    part: OutputText | ReasoningText
    delta: str
    text: str
    logprobs: list[Logprob]
    name: str
    arguments: str


class ErrorEvent(_Event):
    """Ends a stream that fails. The `openai` clients raise on its `error`."""

    type: Literal["error"]
    code: str
    message: str
    param: str | None
    error: Error


Event = ResponseEvent | OutputItemEvent | ContentEvent | ErrorEvent
