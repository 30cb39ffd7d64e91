"""The part of an output parser that is the same for all syntaxes whose marks begin with `<`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from omnipipe.prompt.syntax import Calls, ParsedText, ToolCallDelta


class MarkParser(ABC):
    """Sorts text by the marks around reasoning and calls. A subclass reads the inside of a call.

    It is a state machine. Each state consumes held text, and returns True if it changed the state.
    """

    think: ClassVar[str]
    end_think: ClassVar[str]
    call: ClassVar[str]
    end_call: ClassVar[str]
    head: ClassVar[re.Pattern[str]]
    """A call up to its arguments. Its one group is the tool's name."""
    call_ends_reasoning: ClassVar[bool] = False
    """Whether the model may begin a call without ending its reasoning."""
    strays: ClassVar[str] = " \t\r\n"
    """The characters that are dropped between a call's arguments and its closing mark."""

    def __init__(
        self, reasoning: bool, calls: Calls, opening: str = "", tools: Sequence[str] = ()
    ) -> None:
        self.done = False
        self._calls = calls
        self._tools = tools
        self._held = opening
        self._state: Callable[[ParsedText], bool] = self._start if reasoning else self._content
        self._last = False
        self._after_mark = False
        self._number = -1

    def add(self, parsed: ParsedText, text: str, last: bool = False) -> None:
        self._held += text
        self._last = last
        while not self.done and self._state(parsed):
            pass

    @property
    def in_reasoning(self) -> bool:
        return self._state == self._reasoning

    @property
    def in_arguments(self) -> bool:
        """Every state that a subclass adds reads arguments."""
        own = (self._start, self._reasoning, self._content, self._call, self._closing)
        return self._state not in own

    def _start(self, _: ParsedText) -> bool:
        text = self._held.lstrip()
        if text.startswith(self.think):
            return self._past_mark(text.removeprefix(self.think), self._reasoning)
        if self.think.startswith(text) and not self._last:
            return False
        self._state = self._content
        return True

    def _reasoning(self, parsed: ParsedText) -> bool:
        self._skip_breaks()
        if self.call_ends_reasoning and self._calls != "none" and self._call_may_be_next():
            parsed.reasoning += self._take_until(self.call)
            return self._find_call()
        parsed.reasoning += self._take_until(self.end_think)
        _, found, rest = self._held.partition(self.end_think)
        return bool(found) and self._past_mark(rest, self._content)

    def _content(self, parsed: ParsedText) -> bool:
        self._skip_breaks()
        if self._calls == "none":
            parsed.text += self._held
            self._held = ""
            return False
        parsed.text += self._take_until(self.call)
        return self._find_call()

    def _call(self, parsed: ParsedText) -> bool:
        """The state in which the held text is a call, from the line breaks before its mark."""
        if head := self.head.match(self._held):
            self._held = self._held[head.end() :]
            self._open_call(parsed, head[1])
            return True
        text, found, rest = self._held.partition(self.end_call)
        if not found and not self._last:
            return False
        if call := self._unusual_call(text.partition(self.call)[2]):
            self._begin_call(parsed, *call)
            return self._end_call(rest)
        parsed.text += text + found
        self._held, self._state = rest, self._content
        return True

    @abstractmethod
    def _open_call(self, parsed: ParsedText, name: str) -> None:
        """Begins a call whose head has been read, and enters a state that reads its arguments."""

    def _unusual_call(self, text: str) -> tuple[str, str] | None:
        """The name and arguments of a whole call that lacks the usual head, if it is one."""
        return None

    def _closing(self, _: ParsedText) -> bool:
        self._held = self._held.lstrip(self.strays)
        if self._held.startswith(self.end_call):
            return self._end_call(self._held.removeprefix(self.end_call))
        return not self.end_call.startswith(self._held) and self._end_call(self._held)

    def _call_may_be_next(self) -> bool:
        """Whether a call's mark, or what may become one, is held before the reasoning's end."""
        before, ended, _ = self._held.partition(self.end_think)
        begun = not ended and "<" in before and self.call.startswith(before[before.rfind("<") :])
        return begun or self.call in before

    def _find_call(self) -> bool:
        if found := self.call in self._held:
            self._state = self._call
        return found

    def _send(self, parsed: ParsedText, arguments: str) -> None:
        if arguments:
            parsed.calls.append(ToolCallDelta(self._number, "", arguments))

    def _begin_call(self, parsed: ParsedText, name: str, arguments: str) -> None:
        self._number += 1
        parsed.calls.append(ToolCallDelta(self._number, name, arguments))

    def _end_call(self, rest: str) -> bool:
        self.done = self._calls == "one"
        return self._past_mark(rest, self._content)

    def _past_mark(self, rest: str, state: Callable[[ParsedText], bool]) -> bool:
        self._held, self._state, self._after_mark = rest, state, True
        return True

    def _skip_breaks(self) -> None:
        if self._after_mark:
            self._held = self._held.lstrip("\n")
            self._after_mark = not self._held

    def _take_until(self, mark: str) -> str:
        """The text that surely comes before `mark` and the line breaks that lead to it."""
        text, found, _ = self._held.partition(mark)
        if not found and (at := text.rfind("<")) >= 0 and mark.startswith(text[at:]):
            text = text[:at]
        text = self._held if self._last and not found else text.rstrip("\n")
        self._held = self._held[len(text) :]
        return text
