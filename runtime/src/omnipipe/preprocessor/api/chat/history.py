"""Reading earlier replies and tools' results that a client sends back. The server keeps none."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from omnipipe.preprocessor.api.chat.schema import ChatMessage, EarlierAudio
from omnipipe.prompt.conversation import ToolCall
from omnipipe.protocol.errors import RequestError

_AUDIO_ID = "audio_said_"
_ASSISTANTS_FIELDS = ("audio", "reasoning", "reasoning_content", "tool_calls")


def audio_id(transcript: str) -> str:
    """OpenAI's clients may send back the id alone, and to any preprocessor."""
    return _AUDIO_ID + base64.urlsafe_b64encode(transcript.encode()).decode()


def transcript_of(audio: EarlierAudio, place: str) -> str:
    if audio.transcript is not None:
        return audio.transcript
    if audio.id.startswith(_AUDIO_ID):
        with suppress(ValueError):
            return base64.b64decode(audio.id.removeprefix(_AUDIO_ID), "-_", validate=True).decode()
    message = "this server gave no such id; send the answer's transcript as the content"
    raise RequestError(message, "invalid_value", param=f"{place}.audio.id")


def calls_of(message: ChatMessage) -> tuple[ToolCall, ...]:
    functions = (call.function for call in message.tool_calls)
    return tuple(ToolCall(function.name, function.arguments or "{}") for function in functions)


def check_role(message: ChatMessage, place: str) -> None:
    if message.role == "assistant":
        return
    if "content" not in message.model_fields_set:
        raise RequestError("field required", "invalid_value", param=f"{place}.content")
    for name in _ASSISTANTS_FIELDS:
        if getattr(message, name):
            why = "only an assistant's message has this"
            raise RequestError(why, "invalid_value", param=f"{place}.{name}")


def in_order(messages: Sequence[ChatMessage]) -> Iterator[int]:
    """The messages' indices, with results in the order of their calls: a model sees no ids."""
    ranks: dict[str, int] = {}
    for are_results, group in groupby(range(len(messages)), lambda i: messages[i].role == "tool"):
        indices = list(group)
        if are_results:
            indices.sort(key=lambda index: ranks.get(messages[index].tool_call_id, len(ranks)))
        ranks = {call.id: rank for rank, call in enumerate(messages[indices[-1]].tool_calls)}
        yield from indices
