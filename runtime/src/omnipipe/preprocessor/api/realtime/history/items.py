"""A conversation's items, as the client sees them and as the model reads them."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal

from omnipipe.preprocessor.admission.queue import Stored
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.audio import Encoding
from omnipipe.preprocessor.request import MediaRef, RequestMessage
from omnipipe.prompt.conversation import Role, ToolCall

MARKUP_TOKENS = 12
"""More than any chat template puts around a message."""
CALL_MARKUP_TOKENS = 32

_LETTERS_A_SECOND = 15
"""The pace of ordinary speech, with spaces counted."""
_LETTERS_A_SYLLABLE = 3


@dataclass(eq=False)
class Part:
    type: Literal["input_text", "input_audio", "input_image", "output_text", "output_audio"]
    text: str | None = None
    """For audio, its transcript. The model reads that only if there is no medium."""
    medium: MediaRef | None = None
    encoding: Encoding = "audio/pcm"
    """The format in which its audio came."""

    def shown(self) -> events.Content:
        if self.type.endswith("audio"):
            return events.Content(self.type, transcript=self.text)
        return events.Content(self.type, self.text)


@dataclass(eq=False)
class Item:
    id: str
    role: Role
    """A function call is the assistant's, and its output has the role `tool`."""
    parts: list[Part] = field(default_factory=list)
    call: ToolCall | None = None
    call_id: str | None = None
    status: events.ItemStatus = "completed"
    tokens: int = MARKUP_TOKENS
    """About what it takes of the context."""
    spoken_ms: float | None = None
    """How long it takes to say its text, if the talker has said all of it."""

    @property
    def media(self) -> list[MediaRef]:
        return [part.medium for part in self.parts if part.medium]

    @property
    def is_frame(self) -> bool:
        return bool(self.parts) and all(part.type == "input_image" for part in self.parts)

    def shown(self) -> events.Item:
        shown = events.Item(self.id, "realtime.item", "message", self.status, call_id=self.call_id)
        if self.call:
            shown.type, shown.name = "function_call", self.call.name
            shown.arguments = self.call.arguments
        elif self.role == "tool":
            shown.type, shown.output = "function_call_output", self.parts[0].text
        else:
            shown.role, shown.content = self.role, [part.shown() for part in self.parts]
        return shown

    def truncate(self, heard_ms: float) -> None:
        """Keep as much of a spoken answer's text as the caller heard."""
        text = self.parts[0].text or ""
        heard = self.parts[0].text = heard_of(text, heard_ms, self.spoken_ms)
        self.tokens -= (self.tokens - MARKUP_TOKENS) * (len(text) - len(heard)) // max(1, len(text))
        if self.spoken_ms is not None:
            self.spoken_ms = min(self.spoken_ms, heard_ms)


def file_of(medium: MediaRef) -> Stored:
    (file,) = medium.origins
    assert isinstance(file, Stored)
    return file


def heard_of(text: str, heard_ms: float, spoken_ms: float | None) -> str:
    """The whole words of `text` that were said in `heard_ms`. The talker gives no times for words.

    Without `spoken_ms`, the text has run ahead of its speech, and an ordinary pace is assumed.
    """
    ends = list(accumulate(_LETTERS_A_SYLLABLE if _is_syllable(c) else 1 for c in text))
    if not text or (spoken_ms is not None and heard_ms >= spoken_ms):
        return text
    pace = ends[-1] / spoken_ms if spoken_ms else _LETTERS_A_SECOND / 1000
    cut = sum(end <= heard_ms * pace for end in ends)
    if cut == len(text):
        return text
    word = cut
    while word and not (text[word].isspace() or _is_syllable(text[word - 1])):
        word -= 1
    # Thai, for one, has no spaces between its words.
    return text[: word if cut - word <= _LETTERS_A_SECOND else cut].rstrip()


def _is_syllable(character: str) -> bool:
    return unicodedata.east_asian_width(character) == "W"


def messages_of(items: Iterable[Item]) -> tuple[RequestMessage, ...]:
    """An item is a message, but calls join the assistant's message before them."""
    messages: list[RequestMessage] = []
    for item in _results_in_order(items):
        if item.call:
            if not messages or messages[-1].role != "assistant":
                messages.append(RequestMessage("assistant", ()))
            messages[-1] = replace(messages[-1], calls=(*messages[-1].calls, item.call))
            continue
        parts = tuple(part.medium or part.text or "" for part in item.parts)
        if any(parts) or item.role != "assistant":
            messages.append(RequestMessage(item.role, parts))
    return tuple(messages)


def _results_in_order(items: Iterable[Item]) -> Iterator[Item]:
    """A model sees no ids, so each result follows its call's message, in the order of the calls.

    Frames keep coming while a tool runs, and would otherwise stand between the two.
    """
    items = list(items)
    asked = {item.call_id for item in items if item.call}
    results: dict[str | None, list[Item]] = {}
    for item in items:
        if item.role == "tool" and item.call_id in asked:
            results.setdefault(item.call_id, []).append(item)
    due: list[Item] = []
    for item in items:
        if item.call:
            due += results.pop(item.call_id, ())
        else:
            yield from due
            due = []
        if item.role != "tool" or item.call_id not in asked:
            yield item
    yield from due
