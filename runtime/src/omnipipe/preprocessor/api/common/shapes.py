"""The parts that several routes' replies share. Replies and the OpenAPI document both use them."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta

FinishReason = Literal["stop", "length"]


class Error(TypedDict):
    message: str
    type: Literal[
        "invalid_request_error", "authentication_error", "rate_limit_error", "server_error"
    ]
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


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


class PromptDetails(TypedDict):
    cached_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails


class Head(TypedDict):
    id: str
    created: int
    model: str
