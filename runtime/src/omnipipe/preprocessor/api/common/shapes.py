"""The shapes of the replies, for the OpenAPI document. A test holds real replies to them."""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta

from omnipipe.preprocessor.output.detokenizer import Logprob

Base64 = Annotated[str, Meta(extra_json_schema={"contentEncoding": "base64"})]
Ending = Literal["stop", "length"]


class Error(TypedDict):
    message: str
    type: Literal[
        "invalid_request_error", "authentication_error", "rate_limit_error", "server_error"
    ]
    param: Annotated[str | None, Meta(description="Where in the request the fault is.")]
    code: str


class Failure(TypedDict):
    error: Error


class Model(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int
    input_modalities: list[str]


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[Model]


class PromptDetails(TypedDict):
    cached_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails


class Array(TypedDict):
    dtype: Annotated[str, Meta(description="NumPy's name for it.")]
    shape: list[int]
    data: Base64


class Outputs(TypedDict, total=False):
    """What `return_outputs` asked for. Each event of a stream holds the next embeddings."""

    hidden_states: Array
    codec_frames: Array


class _Head(TypedDict):
    id: str
    created: int
    model: str


class Invocation(TypedDict):
    name: NotRequired[str]
    arguments: str


class ToolCall(TypedDict):
    """A stream gives `index` each time, and `id`, `type` and the name with a call's first part."""

    index: NotRequired[int]
    id: NotRequired[str]
    type: NotRequired[Literal["function"]]
    function: Invocation


class Speech(TypedDict, total=False):
    """A whole reply has every field, and a stream has each as it comes."""

    id: str
    expires_at: int
    data: Base64
    sample_rate: int
    transcript: str


class _Said(TypedDict, total=False):
    reasoning_content: str
    tool_calls: list[ToolCall]
    audio: Speech


class AssistantMessage(_Said):
    role: Literal["assistant"]
    content: str | None


class Delta(_Said, total=False):
    role: Literal["assistant"]
    content: str


class ChatLogprobs(TypedDict):
    content: list[Logprob]


class _ChatChoice(TypedDict):
    index: int
    logprobs: ChatLogprobs | None
    token_ids: NotRequired[list[int]]
    outputs: NotRequired[Outputs]


class ChatChoice(_ChatChoice):
    message: AssistantMessage
    finish_reason: Literal[Ending, "tool_calls"]


class ChatChunkChoice(_ChatChoice):
    delta: Delta
    finish_reason: Literal[Ending, "tool_calls"] | None


class ChatCompletion(_Head):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: Usage
    prompt_token_ids: NotRequired[list[int]]


class ChatChunk(_Head):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatChunkChoice]
    usage: NotRequired[Usage]
    prompt_token_ids: NotRequired[list[int]]


class CompletionLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class CompletionChoice(TypedDict):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: Ending | None
    token_ids: NotRequired[list[int]]
    prompt_token_ids: NotRequired[list[int]]


class Completion(_Head):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]
    usage: NotRequired[Usage]


Scored = Annotated[tuple[float, int, str | None], Meta(description="Log-probability, id, text.")]


class GenerationEnding(TypedDict):
    type: Ending
    length: NotRequired[int]
    matched: NotRequired[Annotated[str | int, Meta(description="The stop string or token.")]]


class MetaInfo(TypedDict):
    id: str
    finish_reason: GenerationEnding | None
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    output_token_logprobs: NotRequired[list[Scored]]
    output_top_logprobs: NotRequired[list[list[Scored]]]


class Generation(TypedDict):
    """Each event of a stream holds the whole answer so far."""

    text: str
    output_ids: list[int]
    meta_info: MetaInfo
    prompt_token_ids: NotRequired[list[int]]
    outputs: NotRequired[Outputs]


class HeardDetails(TypedDict):
    audio_tokens: int
    text_tokens: int


class TranscriptUsage(TypedDict):
    type: Literal["tokens"]
    input_tokens: int
    input_token_details: HeardDetails
    output_tokens: int
    total_tokens: int


class Transcript(TypedDict):
    text: str
    usage: TranscriptUsage
    finish_reason: Ending
    logprobs: NotRequired[list[Logprob]]


class TranscriptDelta(TypedDict):
    type: Literal["transcript.text.delta"]
    delta: str
    logprobs: NotRequired[list[Logprob]]


class TranscriptDone(Transcript):
    type: Literal["transcript.text.done"]
