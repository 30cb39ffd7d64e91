"""A source's time range, from the part's fields or from `#t=60,80` (W3C Media Fragments)."""

import re
from math import inf
from urllib.parse import unquote

from omnipipe.media.time_range import ALL, TimeRange, bad_range

_LONGEST_FRAGMENT = 1024
_TIME = re.compile(r"(?:(?:(\d+):)?([0-5]?\d):(?=[0-5]\d(?!\d)))?(\d+(?:\.\d*)?)", re.ASCII)


def split_range(
    source: str, start: float | None = None, end: float | None = None
) -> tuple[str, TimeRange]:
    """The source without its `#t=`, and the range. `start` and `end` are the part's own fields."""
    given = TimeRange(float(start or 0), inf if end is None else float(end))
    mark = source.rfind("#", -_LONGEST_FRAGMENT)
    pairs = (pair.partition("=") for pair in source[mark + 1 :].split("&")) if mark >= 0 else ()
    values = [unquote(value) for name, equals, value in pairs if equals and unquote(name) == "t"]
    if not values:
        return source, given
    in_url = _parse(values[-1].strip())  # of several, the standard takes the last
    if given not in (ALL, in_url):
        raise bad_range("the URL's #t= and the part's fields give different time ranges; send one")
    return source[:mark], in_url


def _parse(value: str) -> TimeRange:
    start, comma, end = value.removeprefix("npt:").partition(",")
    return TimeRange(
        0.0 if comma and not start else _seconds(start), _seconds(end) if comma else inf
    )


def _seconds(text: str) -> float:
    if not (time := _TIME.fullmatch(text)):
        raise bad_range(
            "the URL's #t= is not a time range; write seconds or [hh:]mm:ss, "
            "as in #t=60,80, #t=01:00,01:20.5, #t=60 or #t=,80"
        )
    hours, minutes, seconds = (float(number or 0) for number in time.groups())
    return hours * 3600 + minutes * 60 + seconds
