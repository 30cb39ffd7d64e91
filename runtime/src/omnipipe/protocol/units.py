"""Sizes and durations as people write them: `256Mi`, `1.5GB`, `90s`, `1h30m`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
BYTES_PATTERN = rf"^({_NUMBER}) ?(?:([kKMGT])(i?))?B?$"
SECONDS_PATTERN = rf"^(?:{_NUMBER}|(?:{_NUMBER}(?:ms|s|m|h))+)$"
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}


def parse_bytes(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := re.match(BYTES_PATTERN, value)):
        raise ValueError(f"{value!r} is not a size; write bytes, or a form like 256Mi or 2GB")
    number, prefix, binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def parse_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not re.match(SECONDS_PATTERN, value):
        raise ValueError(f"{value!r} is not a duration; write seconds, or a form like 90s or 1h30m")
    terms = re.findall(rf"({_NUMBER})(ms|s|m|h|)", value)
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in terms)


def format_bytes(count: int) -> str:
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if count >= 1024**power:
            return f"{count / 1024**power:.4g} {unit}"
    return f"{count} bytes"


def _int_or_string(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": pattern})


Bytes = Annotated[int, Field(gt=0), BeforeValidator(parse_bytes), _int_or_string(BYTES_PATTERN)]
Seconds = Annotated[
    float, Field(ge=0), BeforeValidator(parse_seconds), _int_or_string(SECONDS_PATTERN)
]

MiB = 1024**2
GiB = 1024**3
