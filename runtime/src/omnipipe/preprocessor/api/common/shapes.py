"""The parts that several routes' replies share. Replies and the OpenAPI document both use them."""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta

FinishReason = Literal["stop", "length"]
ErrorType = Literal[
    "invalid_request_error", "authentication_error", "rate_limit_error", "server_error"
]


class Error(TypedDict):
    message: str
    type: ErrorType
    param: Annotated[str | None, Meta(description="Where in the request the fault is.")]
    code: str


class Failure(TypedDict):
    error: Error


class ModelCard(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int
    input_modalities: list[str]
    output_modalities: list[str]
    voices: Annotated[list[str], Meta(description="The default comes first.")]
    supports: Annotated[list[str], Meta(description="Any of `reasoning` and `tools`.")]
    parent: NotRequired[Annotated[str, Meta(description="For an adapter, its base model.")]]


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


class PromptDetails(TypedDict):
    cached_tokens: int


class CompletionDetails(TypedDict):
    reasoning_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: NotRequired[CompletionDetails]


class RankedLogprob(TypedDict):
    logprob: float
    rank: Annotated[int | None, Meta(description="1 is likeliest. Null if not among the top.")]
    decoded_token: str


RankedLogprobs = Annotated[
    list[dict[str, RankedLogprob] | None],
    Meta(description="For each prompt token, by id. Null for the first token and for media."),
]


class Version(TypedDict):
    version: str


class TokenizerInfo(TypedDict):
    eos_token: str
    bos_token: str | None
    pad_token: str | None
    chat_template: str


class Head(TypedDict):
    id: str
    created: int
    model: str
