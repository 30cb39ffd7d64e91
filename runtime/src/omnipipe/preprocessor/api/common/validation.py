"""From a body's bytes to a request, or to an error that names every field at fault."""

import contextlib
import mmap
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar, cast

import msgspec
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from omnipipe.preprocessor.api.common.hints import why_rejected
from omnipipe.preprocessor.api.common.schema import Body, Rejected
from omnipipe.protocol.errors import RequestError

MAX_JSON_VALUES = 250_000
"""Tiny values take thirty times their size once parsed, so their count needs a bound too."""

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_MAX_NAMED = 32
_MAX_FIELD_DEPTH = 10

_Path = tuple[int | str, ...]

B = TypeVar("B", bound=Body)


def validated(given: Mapping[str, object], model: type[B]) -> B:
    fields = dict(given)
    with contextlib.suppress(ValidationError):
        return model.model_validate(fields)
    # Again, collecting unknown fields: as errors, they would end the reading of a list.
    rejected: list[Rejected] = []
    problems: list[ErrorDetails] = []
    try:
        model.model_validate(fields, context=rejected)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
    raise _explained(fields, model, rejected, problems)


def unsupported(place: str, message: str) -> RequestError:
    return RequestError(message, "unsupported_parameter", param=place)


def shortened(text: str) -> str:
    """A client's text, at a length fit for an error message."""
    return text if len(text) <= 200 else text[:200] + "…"


def json_object(body: bytes | mmap.mmap) -> dict[str, object]:
    if len(body) > MAX_JSON_VALUES:
        for count, _ in enumerate(_separators(body)):
            if count >= MAX_JSON_VALUES:
                message = f"the body has more than {MAX_JSON_VALUES} commas and brackets"
                raise RequestError(message, "limit_exceeded", 413)
    start = len(_BYTE_ORDER_MARK) if body[:3] == _BYTE_ORDER_MARK else 0
    try:
        with memoryview(body) as whole, whole[start:] as content:
            value = msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RequestError(f"the body is not valid JSON: {error}", "invalid_json") from None
    if not isinstance(value, dict):
        raise RequestError("the body must be a JSON object", "invalid_json")
    return value


def _separators(body: bytes | mmap.mmap) -> Iterator[int]:
    for separator in (b",", b"[", b"{"):
        at = -1
        while (at := body.find(separator, at + 1)) >= 0:
            yield at


def _explained(
    fields: object, model: type[Body], rejected: list[Rejected], problems: list[ErrorDetails]
) -> RequestError:
    """One error for all faults, with the code and `param` of the first."""
    paths = _paths(fields, {id(each.holder) for each in rejected[:_MAX_NAMED]})
    faults: dict[object, RequestError] = {}
    for each in rejected[:_MAX_NAMED]:
        place = _place((*paths.get(id(each.holder), ()), each.name))
        why, code = why_rejected(shortened(each.name), each.model, model)
        faults[place] = RequestError(why, code, param=place)
    for problem in problems:
        # A misspelt name also leaves the right one missing; the misspelling says more.
        if not (rejected and problem["type"] == "missing"):
            faults.setdefault(problem["loc"][:1], _invalid(problem))
    first, *others = faults.values()
    sentences = [first.message, *map(str, others)]
    if len(rejected) > _MAX_NAMED:
        sentences.append(f"{len(rejected) - _MAX_NAMED} more fields are refused too")
    return RequestError(". ".join(sentences).replace("?. ", "? "), first.code, param=first.param)


def _invalid(problem: ErrorDetails) -> RequestError:
    path = problem["loc"]
    if len(path) > 4 and path[2] == "content":
        path = (*path[:4], *path[5:])  # pydantic names the part's type as a step
    if problem["type"] == "union_tag_invalid":
        types = problem["ctx"]["expected_tags"].replace("'", "")
        whose = "a content part's" if "content" in path else "its"
        message = f"{whose} type must be one of {types}"
    elif problem["type"] == "union_tag_not_found":
        message = "it needs a type"
    else:
        message = problem["msg"][0].lower() + problem["msg"][1:]
    return RequestError(message, "invalid_value", param=_place(path))


def _paths(root: object, wanted: set[int]) -> dict[int, _Path]:
    """Where the JSON objects with these ids stand in `root`."""
    found: dict[int, _Path] = {}
    level: list[tuple[_Path, object]] = [((), root)]
    for _ in range(_MAX_FIELD_DEPTH):
        found |= {id(value): path for path, value in level if id(value) in wanted}
        if len(found) == len(wanted):
            break
        level = [((*path, step), inner) for path, value in level for step, inner in _inside(value)]
    return found


def _inside(value: object) -> Iterator[tuple[int | str, object]]:
    steps = value.items() if isinstance(value, dict) else enumerate(cast(list[object], value))
    return ((step, inner) for step, inner in steps if isinstance(inner, dict | list))


def _place(path: Sequence[int | str]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{shortened(step)}" for step in path)
    return "".join(steps).removeprefix(".")
