"""A transcript's segments as SubRip or WebVTT."""

import html
from collections.abc import Iterable, Iterator

from omnipipe.media.time_range import TimeRange

Cues = Iterable[tuple[TimeRange, str]]


def srt(cues: Cues) -> str:
    return "".join(
        f"{number}\n{_times(times, ',')}\n{text.replace('-->', '→')}\n\n"
        for number, (times, text) in enumerate(_on_one_line(cues), 1)
    )


def vtt(cues: Cues) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_times(times, '.')}\n{html.escape(text, quote=False)}\n\n"
        for times, text in _on_one_line(cues)
    )


def _on_one_line(cues: Cues) -> Iterator[tuple[TimeRange, str]]:
    """A blank line would end a cue early. Cues with no words are left out."""
    return ((times, " ".join(text.split())) for times, text in cues if text.strip())


def _times(times: TimeRange, point: str) -> str:
    return f"{_clock(times.start, point)} --> {_clock(times.end, point)}"


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
