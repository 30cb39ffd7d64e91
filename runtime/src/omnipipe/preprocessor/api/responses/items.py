"""An answer's deltas as output items, with the events that tell a stream of each step.

A whole reply is built the same way, from one delta, and its events are discarded.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from omnipipe.preprocessor.api.responses import shapes, stateless
from omnipipe.preprocessor.api.responses.shapes import ContentEvent, Event, Status
from omnipipe.preprocessor.output.delta import Delta, by_call
from omnipipe.preprocessor.output.detokenizer import Logprob


class _Item(ABC):
    """One item while it is written."""

    def __init__(self, item_id: str, index: int) -> None:
        self.id = item_id
        self.index = index
        self.texts: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.texts)

    def event(self, name: str) -> ContentEvent:
        return {"type": f"response.{name}", "item_id": self.id, "output_index": self.index}

    @abstractmethod
    def shape(self, status: Status) -> shapes.OutputItem: ...

    def opening(self) -> Iterator[ContentEvent]:
        yield from ()

    @abstractmethod
    def closing(self) -> Iterator[ContentEvent]: ...


class _Message(_Item):
    def __init__(self, item_id: str, index: int) -> None:
        super().__init__(item_id, index)
        self._logprobs: list[Logprob] = []

    def event(self, name: str) -> ContentEvent:
        return {**super().event(name), "content_index": 0}

    def shape(self, status: Status) -> shapes.OutputMessage:
        content = [] if status == "in_progress" else [self._part()]
        return shapes.OutputMessage(
            type="message", id=self.id, status=status, role="assistant", content=content
        )

    def opening(self) -> Iterator[ContentEvent]:
        yield {**self.event("content_part.added"), "part": self._part()}

    def add(self, text: str, logprobs: list[Logprob]) -> ContentEvent:
        self.texts.append(text)
        self._logprobs += logprobs
        return {**self.event("output_text.delta"), "delta": text, "logprobs": logprobs}

    def closing(self) -> Iterator[ContentEvent]:
        yield {**self.event("output_text.done"), "text": self.text, "logprobs": self._logprobs}
        yield {**self.event("content_part.done"), "part": self._part()}

    def _part(self) -> shapes.OutputText:
        logprobs = list(self._logprobs)
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": logprobs}


class _Reasoning(_Item):
    def __init__(self, item_id: str, index: int, as_summary: bool) -> None:
        super().__init__(item_id, index)
        self._as_summary = as_summary
        self._part_event = "reasoning_summary_part" if as_summary else "content_part"
        self._text_event = "reasoning_summary_text" if as_summary else "reasoning_text"

    def event(self, name: str) -> ContentEvent:
        event = super().event(name)
        return {**event, "summary_index": 0} if self._as_summary else {**event, "content_index": 0}

    def shape(self, status: Status) -> shapes.OutputReasoning:
        parts = [] if status == "in_progress" else [self._part()]
        summary, content = (parts, []) if self._as_summary else ([], parts)
        return shapes.OutputReasoning(
            type="reasoning", id=self.id, status=status, summary=summary, content=content
        )

    def opening(self) -> Iterator[ContentEvent]:
        yield {**self.event(f"{self._part_event}.added"), "part": self._part()}

    def add(self, text: str) -> ContentEvent:
        self.texts.append(text)
        return {**self.event(f"{self._text_event}.delta"), "delta": text}

    def closing(self) -> Iterator[ContentEvent]:
        yield {**self.event(f"{self._text_event}.done"), "text": self.text}
        yield {**self.event(f"{self._part_event}.done"), "part": self._part()}

    def _part(self) -> shapes.ReasoningText:
        return {"type": "summary_text" if self._as_summary else "reasoning_text", "text": self.text}


class _Call(_Item):
    def __init__(self, unique: str, index: int, name: str) -> None:
        super().__init__(f"fc_{unique}", index)
        self._call_id = f"call_{unique}"
        self._name = name

    def shape(self, status: Status) -> shapes.OutputCall:
        return {
            "type": "function_call",
            "id": self.id,
            "status": status,
            "call_id": self._call_id,
            "name": self._name,
            "arguments": self.text,
        }

    def add(self, text: str) -> ContentEvent:
        self.texts.append(text)
        return {**self.event("function_call_arguments.delta"), "delta": text}

    def closing(self) -> Iterator[ContentEvent]:
        done = self.event("function_call_arguments.done")
        yield {**done, "name": self._name, "arguments": self.text}


class OutputItems:
    """One item is open at a time. It closes when the answer turns to something else, or ends."""

    def __init__(self, reply_id: str, reasoning_as_summary: bool, text_in_ids: bool) -> None:
        self.done: list[shapes.OutputItem] = []
        self._reply_id = reply_id
        self._reasoning_as_summary = reasoning_as_summary
        self._text_in_ids = text_in_ids
        self._open: _Item | None = None
        self._held_text = ""
        """White space opens no message, since a tool call may be all that follows."""
        self._held_logprobs: list[Logprob] = []

    def add(self, delta: Delta, logprobs: Sequence[Logprob]) -> Iterator[Event]:
        calls = by_call(delta.calls)
        if calls and not calls[0].name:  # the rest of the open call, before any text after it
            assert isinstance(self._open, _Call)
            yield self._open.add(calls.pop(0).arguments)
        if delta.reasoning:
            if not isinstance(item := self._open, _Reasoning):
                name, index = self._next()
                item = _Reasoning(stateless.REASONING_ID + name, index, self._reasoning_as_summary)
                yield from self._begin(item)
            yield item.add(delta.reasoning)
        self._held_text += delta.text
        self._held_logprobs += logprobs
        is_open = isinstance(self._open, _Message)
        is_all = delta.finish_reason and not (self._open or delta.calls)
        if self._held_text.strip() or is_all or (is_open and (delta.text or logprobs)):
            yield from self._write_text()
        for call in calls:
            yield from self._begin(begun := _Call(*self._next(), call.name))
            if call.arguments:
                yield begun.add(call.arguments)
        if delta.finish_reason:
            is_call = isinstance(self._open, _Call)
            is_cut = delta.call_is_cut if is_call else delta.finish_reason == "length"
            yield from self._close("incomplete" if is_cut else "completed")

    def _write_text(self) -> Iterator[Event]:
        if not isinstance(item := self._open, _Message):
            name, index = self._next()
            own = f"msg_{name}"
            if self._text_in_ids:
                own = stateless.id_with_text(name, self._held_text)
            item = _Message(own, index)
            yield from self._begin(item)
        yield item.add(self._held_text, self._held_logprobs)
        self._held_text, self._held_logprobs = "", []

    def _next(self) -> tuple[str, int]:
        """A unique name for the next item, and its index."""
        index = len(self.done) + bool(self._open)
        return f"{self._reply_id[:24]}{index}", index

    def _begin(self, item: _Item) -> Iterator[Event]:
        yield from self._close("completed")
        self._open = item
        yield shapes.OutputItemEvent(
            type="response.output_item.added",
            output_index=item.index,
            item=item.shape("in_progress"),
        )
        yield from item.opening()

    def _close(self, status: Status) -> Iterator[Event]:
        if item := self._open:
            self._open = None
            self.done.append(item.shape(status))
            yield from item.closing()
            yield shapes.OutputItemEvent(
                type="response.output_item.done", output_index=item.index, item=self.done[-1]
            )
