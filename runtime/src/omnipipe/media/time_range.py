"""The part of a video or a sound that a request asks for."""

from math import inf

from msgspec import Struct

from omnipipe.protocol.errors import RequestError

Link = tuple[int, int]
"""The first byte and the end of one of the whole streams that a chained file joins."""

LEAD_IN = 2
"""Decoding starts this many whole seconds early, so that decoder and resampler have settled."""


class TimeRange(Struct, frozen=True):
    """Seconds from the start of the source. An end past the source's own means all the rest."""

    start: float = 0.0
    end: float = inf

    def __post_init__(self) -> None:
        if not 0 <= self.start < inf:
            raise bad_range(f"the time range starts at {self.start:g} s; it must be 0 or later")
        if not self.end > self.start:
            raise bad_range(
                f"the time range ends at {self.end:g} s, "
                f"which is not after its start at {self.start:g} s"
            )

    def check_within(self, seconds: float, name: str) -> None:
        """`seconds` is the length of the whole source."""
        if self.start >= seconds:
            raise bad_range(
                f"the time range starts at {self.start:g} s, "
                f"but the {name} is only {round(seconds, 2):g} s long"
            )


class Landmark(Struct, frozen=True):
    """A place that a decoder may seek to, in place of reading all that comes before it."""

    time: float
    """On the container's clock."""
    position: int | None = None
    """The byte at which that packet starts, if it is known."""


class Excerpt(Struct, frozen=True):
    """Where a time range lies in one source. A probe finds it, and hands it on to the decoder."""

    time_range: TimeRange
    whole_seconds: float
    """The length of the source."""
    origin: float = 0.0
    """When the source starts, on the container's clock."""
    landmark: Landmark | None = None
    first_frame: float = 0.0
    """Of a video, when the range's first frame is shown, in seconds from the source's start."""
    link: Link | None = None
    """Of a chained file, the link in which the range starts; `origin` is on that link's clock."""


def bad_range(message: str) -> RequestError:
    return RequestError(message, "invalid_time_range")


ALL = TimeRange()
