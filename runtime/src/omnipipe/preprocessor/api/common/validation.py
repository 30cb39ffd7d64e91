"""From a body's bytes to a request, or to an error that names the field at fault."""

import difflib
import json
import mmap
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar, get_args

import msgspec
from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_snake

from omnipipe.preprocessor.api.common.schema import Body
from omnipipe.protocol.errors import RequestError

MAX_JSON_VALUES = 250_000
"""Tiny values take thirty times their size once parsed, so their count needs a bound too."""

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_PART_TYPES = ("text", "image_url", "video_url", "video", "audio_url", "input_audio")

B = TypeVar("B", bound=Body)


def validate(body: bytes | mmap.mmap, model: type[B]) -> B:
    return validated(_json(body), model)


def validated(given: Mapping[str, object], model: type[B]) -> B:
    fields = {name: value for name, value in given.items() if name not in model.ignored}
    for name, neutral in model.refused.items():
        if fields.pop(name, None) not in (None, *neutral):
            allowed = f" other than {' or '.join(map(json.dumps, neutral))}" if neutral else ""
            raise unsupported(name, f"a value{allowed} is not supported")
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise _explained(error, model) from None


def unsupported(place: str, message: str) -> RequestError:
    return RequestError(message, "unsupported_parameter", param=place)


def shortened(text: str) -> str:
    """A client's text, at a length fit for an error message."""
    return text if len(text) <= 200 else text[:200] + "…"


def _json(body: bytes | mmap.mmap) -> dict[str, object]:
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


def _explained(error: ValidationError, model: type[Body]) -> RequestError:
    problems = error.errors(include_url=False, include_input=False)
    # A misspelt name also leaves the right one missing; the misspelling says more.
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    path = problem["loc"]
    if problem["type"] == "extra_forbidden":
        known = list(model.model_fields) if len(path) == 1 else sorted(_nested_names(model))
        name = to_snake(shortened(str(path[-1])))
        close = difflib.get_close_matches(name, [other for other in known if other != path[-1]], 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        return RequestError(f"unknown field{hint}", "unknown_parameter", param=_place(path))
    if problem["type"] in ("union_tag_invalid", "union_tag_not_found"):
        message = f"a content part's type must be one of {', '.join(_PART_TYPES)}"
    else:
        message = problem["msg"][0].lower() + problem["msg"][1:]
    return RequestError(message, "invalid_value", param=_place(path))


def _nested_names(model: type[BaseModel]) -> set[str]:
    names: set[str] = set()
    kinds = [field.annotation for field in model.model_fields.values()]
    while kinds:
        if isinstance(kind := kinds.pop(), type) and issubclass(kind, BaseModel):
            names |= {field.alias or name for name, field in kind.model_fields.items()}
            kinds += (field.annotation for field in kind.model_fields.values())
        kinds += get_args(kind)
    return names


def _place(path: Sequence[int | str]) -> str:
    if len(path) > 4 and path[2] == "content":
        path = [*path[:4], *path[5:]]  # pydantic names the part's type as a step
    steps = (f"[{step}]" if isinstance(step, int) else f".{shortened(step)}" for step in path)
    return "".join(steps).removeprefix(".")
