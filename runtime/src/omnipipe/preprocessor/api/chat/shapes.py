"""A chat completion, whole and as the chunks of a stream."""

from typing import Literal, NotRequired, TypedDict

from omnipipe.preprocessor.api.common.arrays import OutputArrays
from omnipipe.preprocessor.api.common.details import AnswerDetails
from omnipipe.preprocessor.api.common.shapes import FinishReason, Head, RankedLogprobs, Usage
from omnipipe.preprocessor.api.http.connection import Blob
from omnipipe.preprocessor.output.detokenizer import Logprob

ChatFinishReason = Literal[FinishReason, "tool_calls"]
LengthLimit = Literal["max_tokens", "default_max_tokens", "context_length", "audio.max_frames"]
"""Which limit cut an answer whose finish reason is "length"."""


class FunctionCall(TypedDict):
    name: NotRequired[str]
    arguments: str


class ChatToolCall(TypedDict):
    """A stream gives `index` each time, and `id`, `type` and the name with a call's first part."""

    index: NotRequired[int]
    id: NotRequired[str]
    type: NotRequired[Literal["function"]]
    function: FunctionCall


class ChatAudio(TypedDict, total=False):
    """A whole reply has every field, and a stream has each as it comes."""

    id: str
    expires_at: int
    data: Blob
    sample_rate: int
    transcript: str


class MessageParts(TypedDict, total=False):
    reasoning_content: str
    tool_calls: list[ChatToolCall]
    audio: ChatAudio


class AssistantMessage(MessageParts):
    role: Literal["assistant"]
    content: str | None


class ChatDelta(MessageParts, total=False):
    role: Literal["assistant"]
    content: str


class ChatLogprobs(TypedDict):
    content: list[Logprob]


class ChoiceFields(TypedDict):
    index: int
    logprobs: ChatLogprobs | None
    token_ids: NotRequired[list[int]]
    outputs: NotRequired[OutputArrays]
    length_limit: NotRequired[LengthLimit]


class ChatChoice(ChoiceFields):
    message: AssistantMessage
    finish_reason: ChatFinishReason


class ChatChunkChoice(ChoiceFields):
    delta: ChatDelta
    finish_reason: ChatFinishReason | None


class ChatCompletion(Head):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: Usage
    prompt_token_ids: NotRequired[list[int]]
    prompt_logprobs: NotRequired[RankedLogprobs]
    details: NotRequired[AnswerDetails]


class ChatChunk(Head):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatChunkChoice]
    usage: NotRequired[Usage]
    prompt_token_ids: NotRequired[list[int]]
    prompt_logprobs: NotRequired[RankedLogprobs]
    details: NotRequired[AnswerDetails]
