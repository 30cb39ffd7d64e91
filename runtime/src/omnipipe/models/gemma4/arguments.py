"""Turning a call's arguments, as Gemma 4 writes them, into JSON while they arrive.

Its syntax is JSON with bare keys, and with strings between QUOTE tokens that escape nothing. JSON's
own strings are read too. Whatever is left open when the call ends is closed, so the result of a
finished call is always JSON.
"""

import json
import re
from collections.abc import Callable

QUOTE = '<|"|>'
END_CALL = "<tool_call|>"

_CLOSERS = {"{": "}", "[": "]"}
_WORDS = {"None": "null", "True": "true", "False": "false"}
_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_MARKS = f"{re.escape(QUOTE)}|{re.escape(END_CALL)}"
_KEY_END = re.compile(rf"[:,{{}}\[\]]|{_MARKS}")
_VALUE_END = re.compile(rf"[,}}\]]|{_MARKS}")
_STRING_END = re.compile(_MARKS)
_JSON_STRING = re.compile(r'((?:[^"\\]|\\.)*+)"', re.DOTALL)


class ArgumentReader:
    """A state machine. Each state consumes held text, and returns True if it can go on."""

    def __init__(self) -> None:
        self.done = False
        self._held = ""
        self._written: list[str] = []
        self._state: Callable[[], bool] = self._next
        self._closers: list[str] = []
        """Of the objects and arrays that are open, the innermost last."""
        self._separator = ""
        self._has_key = False

    def read(self, text: str) -> tuple[str, str]:
        """The JSON for as much of the text as is sure, and the rest. It begins with a brace."""
        self._held, self._written = text, []
        while not self.done and self._state():
            pass
        return "".join(self._written), self._held

    @property
    def _wants_key(self) -> bool:
        return self._closers[-1:] == ["}"] and not self._has_key

    def _next(self) -> bool:
        self._held = held = self._held.lstrip(",: \t\r\n")
        if held.startswith(END_CALL):
            self._close()
        elif held.startswith(QUOTE):
            self._begin('"')
            self._held, self._state = held.removeprefix(QUOTE), self._string
        elif QUOTE.startswith(held) or END_CALL.startswith(held):
            return False
        elif held[0] in "}]":
            self._held = held[1:]
            self._close()
        elif held[0] in _CLOSERS:
            if self._wants_key:
                self._word('""')
            self._begin(held[0])
            self._closers.append(_CLOSERS[held[0]])
            self._held, self._separator, self._has_key = held[1:], "", False
        else:
            self._state = self._json_string if held[0] == '"' else self._bare
        return True

    def _string(self) -> bool:
        """It also ends where the call does, if the model has forgotten to close it."""
        end, last = _STRING_END.search(self._held), self._held.rfind("<")
        sure = end.start() if end else len(self._held)
        if not end and any(mark.startswith(self._held[last:]) for mark in (QUOTE, END_CALL)):
            sure = max(last, 0)
        self._written.append(_json(self._held[:sure])[1:-1])
        self._held = self._held[sure:]
        if end:
            self._held = self._held.removeprefix(QUOTE)
            self._end('"')
        return bool(end)

    def _json_string(self) -> bool:
        text, ended, _ = self._held[1:].partition(END_CALL)
        if not (string := _JSON_STRING.match(text)) and not ended:
            return False
        self._held = self._held[1 + (string.end() if string else len(text)) :]
        try:
            value = json.loads(f'"{string[1]}"', strict=False) if string else text
            value.encode()  # an escape can spell half of a surrogate pair
        except ValueError:
            value = string[1] if string else text
        self._word(_json(value))
        return True

    def _bare(self) -> bool:
        if not (end := (_KEY_END if self._wants_key else _VALUE_END).search(self._held)):
            return False
        word, self._held = self._held[: end.start()].rstrip(), self._held[end.start() :]
        scalar = _WORDS.get(word, word)
        self._word(scalar if _SCALAR.fullmatch(scalar) and not self._wants_key else _json(word))
        return True

    def _word(self, text: str) -> None:
        self._begin(text)
        self._end("")

    def _begin(self, text: str) -> None:
        self._written += (self._separator, text)

    def _end(self, text: str) -> None:
        """Of a key or a value."""
        self._written.append(text)
        self._has_key = self._wants_key
        self._separator, self._state = ": " if self._has_key else ", ", self._next

    def _close(self) -> None:
        if self._has_key:
            self._word("null")
        self._written.append(self._closers.pop())
        self._separator, self.done = ", ", not self._closers


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
