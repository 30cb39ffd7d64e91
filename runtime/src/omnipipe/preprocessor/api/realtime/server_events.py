"""The events that the server sends. Clients stop at any that OpenAI's GA protocol lacks."""

import os
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from omnipipe.preprocessor.api.common.details import AnswerDetails
from omnipipe.preprocessor.api.http.errors import error_body
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.metrics import ResponseStatus

ItemStatus = Literal["completed", "incomplete", "in_progress"]
Reason = Literal["turn_detected", "client_cancelled", "max_output_tokens"]


def new_id(prefix: str) -> str:
    """Clients take ids of up to 32 characters."""
    return f"{prefix}_{os.urandom(12).hex()}"


class Error(Struct):
    type: str
    code: str
    message: str
    param: str | None
    event_id: str | None

    @classmethod
    def of(cls, error: RequestError, event_id: str | None = None) -> "Error":
        kind = error_body(error)["error"]["type"]
        return cls(kind, error.code, str(error), error.param or None, event_id)


class Content(Struct, omit_defaults=True):
    type: str
    text: str | None = None
    transcript: str | None = None
    audio: bytes | None = None


class Item(Struct, omit_defaults=True):
    id: str
    object: Literal["realtime.item"]
    type: str
    status: ItemStatus
    role: str | None = None
    content: list[Content] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | None = None


class Tokens(Struct):
    text_tokens: int = 0
    audio_tokens: int = 0
    image_tokens: int = 0


class InputTokens(Tokens):
    cached_tokens: int = 0
    cached_tokens_details: Tokens = field(default_factory=Tokens)


class Usage(Struct):
    total_tokens: int
    input_tokens: int
    output_tokens: int
    input_token_details: InputTokens
    output_token_details: Tokens


class StatusDetails(Struct, omit_defaults=True):
    type: ResponseStatus
    reason: Reason | None = None
    error: Error | None = None


class Response(Struct, kw_only=True):
    id: str
    object: Literal["realtime.response"] = "realtime.response"
    status: ResponseStatus | Literal["in_progress"] = "in_progress"
    status_details: StatusDetails | None = None
    output: list[Item] = []
    conversation_id: str | None
    output_modalities: list[Literal["text", "audio"]]
    max_output_tokens: int | Literal["inf"]
    audio: dict[str, Any]
    usage: Usage | None = None
    metadata: dict[str, str] | None
    details: AnswerDetails | UnsetType = UNSET


class Duration(Struct, tag="duration"):
    seconds: float


class Event(Struct, kw_only=True, tag_field="type"):
    event_id: str = field(default_factory=lambda: new_id("event"))


class Failure(Event, tag="error"):
    error: Error


class SessionCreated(Event, tag="session.created"):
    session: dict[str, Any]


class SessionUpdated(SessionCreated, tag="session.updated"):
    pass


class SpeechStarted(Event, tag="input_audio_buffer.speech_started"):
    item_id: str
    audio_start_ms: int


class SpeechStopped(Event, tag="input_audio_buffer.speech_stopped"):
    item_id: str
    audio_end_ms: int


class TimeoutTriggered(Event, tag="input_audio_buffer.timeout_triggered"):
    item_id: str
    audio_start_ms: int
    audio_end_ms: int


class AudioCommitted(Event, tag="input_audio_buffer.committed"):
    item_id: str
    previous_item_id: str | None


class AudioCleared(Event, tag="input_audio_buffer.cleared"):
    pass


class ItemAdded(Event, tag="conversation.item.added"):
    item: Item
    previous_item_id: str | None


class ItemDone(ItemAdded, tag="conversation.item.done"):
    pass


class ItemRetrieved(Event, tag="conversation.item.retrieved"):
    item: Item


class ItemDeleted(Event, tag="conversation.item.deleted"):
    item_id: str


class _AboutContent(Event):
    item_id: str
    content_index: int


class ItemTruncated(_AboutContent, tag="conversation.item.truncated"):
    audio_end_ms: int


class TranscriptionDelta(_AboutContent, tag="conversation.item.input_audio_transcription.delta"):
    delta: str


class Transcribed(_AboutContent, tag="conversation.item.input_audio_transcription.completed"):
    transcript: str
    usage: Duration


class NotTranscribed(_AboutContent, tag="conversation.item.input_audio_transcription.failed"):
    error: Error


class ResponseCreated(Event, tag="response.created"):
    response: Response


class ResponseDone(ResponseCreated, tag="response.done"):
    pass


class OutputItemAdded(Event, tag="response.output_item.added"):
    response_id: str
    output_index: int
    item: Item


class OutputItemDone(OutputItemAdded, tag="response.output_item.done"):
    pass


class _AboutOutput(Event):
    response_id: str
    output_index: int
    item_id: str


class ArgumentsDelta(_AboutOutput, tag="response.function_call_arguments.delta"):
    call_id: str
    delta: str


class ArgumentsDone(_AboutOutput, tag="response.function_call_arguments.done"):
    call_id: str
    name: str
    arguments: str


class _AboutPart(_AboutOutput, kw_only=True):
    content_index: int = 0


class PartAdded(_AboutPart, tag="response.content_part.added"):
    part: Content


class PartDone(PartAdded, tag="response.content_part.done"):
    pass


class TextDelta(_AboutPart, tag="response.output_text.delta"):
    delta: str


class TextDone(_AboutPart, tag="response.output_text.done"):
    text: str


class TranscriptDelta(TextDelta, tag="response.output_audio_transcript.delta"):
    pass


class TranscriptDone(_AboutPart, tag="response.output_audio_transcript.done"):
    transcript: str


class AudioDelta(_AboutPart, tag="response.output_audio.delta"):
    delta: bytes


class AudioDone(_AboutPart, tag="response.output_audio.done"):
    pass
