"""The part of a video or a sound that a request asks for."""

from math import inf

from msgspec import Struct

from omnipipe.protocol.errors import RequestError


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


def bad_range(message: str) -> RequestError:
    return RequestError(message, "invalid_time_range")


ALL = TimeRange()
