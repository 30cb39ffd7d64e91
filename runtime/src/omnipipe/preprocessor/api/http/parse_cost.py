"""Estimates of the time and memory that parsing a body will take, from its bytes alone."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from omnipipe.preprocessor.api.common.validation import MAX_JSON_VALUES
from omnipipe.preprocessor.workers.scheduler import Cost
from omnipipe.protocol.units import MiB

T = TypeVar("T")

_INLINE_VALUES = 2000
_NUMBERS_A_VALUE = 16
"""A number costs far less than a string or an object, either of which may become a model."""
_VALUE_BYTES = 2048
_VALUES_A_SECOND = 200e3
_BYTES_A_SECOND = 200e6
_COUNTED_AT_ONCE = 4096
_WIDE_ESCAPE = re.compile(rb"\\u(?!00[0-7])")


def is_light(body: bytes) -> bool:
    """Whether this JSON may be parsed on the event loop."""
    return len(body) <= _INLINE_VALUES or _values(body) <= _INLINE_VALUES


def cost_of_bytes(size: int) -> Cost:
    # At its peak a worker holds the parsed strings, one source's copy, and that one's bytes.
    return Cost(size / _BYTES_A_SECOND, 4 * size + 64 * MiB)


def usual_cost_of_json(size: int) -> Cost:
    """Enough for a body that is large because of its media, and not for its many values."""
    plain = cost_of_bytes(size)
    return Cost(plain.seconds, plain.memory + _INLINE_VALUES * _VALUE_BYTES)


def parse_within(memory: int, parse: Callable[[], T], body: Path) -> T | Cost:
    """Runs in a worker. If parsing would take more than `memory`, it gives the cost instead."""
    cost = cost_of_json(body)
    return parse() if cost.memory <= memory else cost


def cost_of_json(body: bytes | Path) -> Cost:
    """It reads the whole body, in about 5 ms a megabyte at worst."""
    size = values = wide = 0
    run, run_is_wide = 0, False  # since the last quote
    for chunk in _unescaped([body] if isinstance(body, bytes) else _chunks(body)):
        size += len(chunk)
        values += _values(chunk)
        head, quote, rest = chunk.partition(b'"')
        run, run_is_wide = run + len(head), run_is_wide or _is_wide(head)
        if quote:
            middle, _, tail = rest.rpartition(b'"')
            wide += run * run_is_wide + len(middle) * _is_wide(middle)
            run, run_is_wide = len(tail), _is_wide(tail)
    wide += run * run_is_wide
    values = min(values, MAX_JSON_VALUES)  # a body with more is refused unparsed
    plain = cost_of_bytes(size)
    # One emoji makes every character of its string take four bytes.
    memory = plain.memory + 5 * wide + values * _VALUE_BYTES
    return Cost(plain.seconds + values / _VALUES_A_SECOND, memory)


def _values(text: bytes) -> int:
    strings = (_count(text, b'"') - _count(text, b'\\"')) // 2
    return (
        strings + _count(text, b"{") + _count(text, b"[") + _count(text, b",") // _NUMBERS_A_VALUE
    )


def _count(text: bytes, mark: bytes) -> int:
    """`find` passes over base64 far quicker than `count`, which is kept for the rest."""
    found = at = 0
    while (at := text.find(mark[:1], at)) >= 0:
        found += text.count(mark, at, at + _COUNTED_AT_ONCE + len(mark) - 1)
        at += _COUNTED_AT_ONCE
    return found


def _is_wide(text: bytes) -> bool:
    return not text.isascii() or (b"\\" in text and bool(_WIDE_ESCAPE.search(text)))


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        while chunk := stream.read(MiB):
            yield chunk


def _unescaped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """With escaped quotes blanked, so that every quote left begins or ends a string."""
    carried = b""
    for given in chunks:
        chunk, carried = carried + given, b""
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            if (cut := chunk.find(b"\\", -5)) >= 0:  # the next chunk may end this escape
                chunk, carried = chunk[:cut], chunk[cut:]
        yield chunk
    yield carried
