"""The events that a client sends, and reading them from a WebSocket's messages."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec
from pydantic import Field

from omnipipe.preprocessor.api.common.schema import Body, Items, Strict
from omnipipe.preprocessor.api.common.validation import shortened, validated
from omnipipe.preprocessor.api.realtime.session import Session, merged
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.units import format_bytes

_MAX_SEPARATORS = 50_000
"""Events are parsed on the loop that serves every call, at a cost that follows this count."""
_MAX_PARTS = 64
_MAX_TRANSCRIPT = 65_536
"""The model does not read the transcript of audio that it has, so the context does not bound it."""

Id = Annotated[str, Field(min_length=1, max_length=512)]
Text512 = Annotated[str, Field(max_length=512)]


class NewPart(Strict):
    type: Literal["input_text", "input_audio", "input_image", "output_text", "output_audio", "text"]
    text: str = ""
    audio: str = ""
    transcript: Annotated[str, Field(max_length=_MAX_TRANSCRIPT)] = ""
    image_url: str = ""
    detail: Literal["auto", "low", "high"] = "auto"


class NewItem(Strict):
    ignored: ClassVar = frozenset({"object", "status"})

    type: Literal["message", "function_call", "function_call_output", "item_reference"]
    id: Id | None = None
    role: Literal["system", "user", "assistant"] | None = None
    content: Annotated[Items[NewPart], Field(max_length=_MAX_PARTS)] = []
    call_id: Id | None = None
    name: Id | None = None
    arguments: str = ""
    output: str = ""


class ResponseConfig(Session):
    """The session as it is for one response, and what only a response has."""

    conversation: Literal["auto", "none"] = "auto"
    input: Annotated[list[NewItem], Field(max_length=1024, fail_fast=True)] | None = None
    metadata: Annotated[dict[Text512, Text512], Field(max_length=16)] | None = None


class _Event(Body):
    event_id: Text512 | None = None


class SessionUpdate(_Event):
    type: Literal["session.update"]
    session: Session


class AudioAppend(_Event):
    type: Literal["input_audio_buffer.append"]
    audio: str


class AudioCommit(_Event):
    type: Literal["input_audio_buffer.commit"]


class AudioClear(_Event):
    type: Literal["input_audio_buffer.clear"]


class ItemCreate(_Event):
    type: Literal["conversation.item.create"]
    item: NewItem
    previous_item_id: Id | None = None


class ItemRetrieve(_Event):
    type: Literal["conversation.item.retrieve"]
    item_id: Id


class ItemTruncate(_Event):
    type: Literal["conversation.item.truncate"]
    item_id: Id
    content_index: Literal[0]
    audio_end_ms: Annotated[int, Field(ge=0, lt=2**31)]


class ItemDelete(_Event):
    type: Literal["conversation.item.delete"]
    item_id: Id


class ResponseCreate(_Event):
    type: Literal["response.create"]
    response: ResponseConfig


class ResponseCancel(_Event):
    type: Literal["response.cancel"]
    response_id: Id | None = None


ClientEvent = (
    SessionUpdate
    | AudioAppend
    | AudioCommit
    | AudioClear
    | ItemCreate
    | ItemRetrieve
    | ItemTruncate
    | ItemDelete
    | ResponseCreate
    | ResponseCancel
)
BY_TYPE: dict[str, type[ClientEvent]] = {
    get_args(event.model_fields["type"].annotation)[0]: event for event in get_args(ClientEvent)
}


def fields_of(message: str | bytes, limit: int) -> dict[str, Any]:
    if isinstance(message, bytes):
        why = "events are JSON in text messages; send audio as base64 in input_audio_buffer.append"
        raise RequestError(why, "invalid_event")
    if len(message) > limit:
        found = f"the event has {format_bytes(len(message))}"
        raise over_limit(found, format_bytes(limit), "max_call_bytes", 413)
    if len(message) > _MAX_SEPARATORS and sum(map(message.count, ",[{")) > _MAX_SEPARATORS:
        why = f"the event has more than {_MAX_SEPARATORS} commas and brackets"
        raise RequestError(why, "limit_exceeded", 413)
    try:
        fields = msgspec.json.decode(message)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RequestError(f"the event is not valid JSON: {error}", "invalid_json") from None
    if not isinstance(fields, dict):
        raise RequestError("an event must be a JSON object", "invalid_json")
    return fields


def id_of(fields: dict[str, Any]) -> str | None:
    """The id that an error about this event quotes, however wrong the rest of it is."""
    given = fields.get("event_id")
    return given[:512] if isinstance(given, str) else None


def event_of(fields: dict[str, Any], session: Session) -> ClientEvent:
    """An event that changes settings comes back with all of them, starting from `session`."""
    kind = fields.get("type")
    if not isinstance(kind, str) or kind not in BY_TYPE:
        found = f"{shortened(kind)!r} is not" if isinstance(kind, str) else "it must be"
        raise RequestError(f"{found} one of {', '.join(BY_TYPE)}", "invalid_event", param="type")
    event = BY_TYPE[kind]
    if event is ResponseCreate and fields.get("response") is None:
        fields = fields | {"response": {}}
    name = "response" if event is ResponseCreate else "session"
    if name in event.model_fields and isinstance(fields.get(name), dict):
        fields = fields | {name: merged(session.as_json(), fields[name])}
    return validated(fields, event)
