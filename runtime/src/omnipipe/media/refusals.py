"""Why a source is refused: it cannot be read, it passes a limit, or it falls short of its plan."""

from collections.abc import Iterator
from contextlib import contextmanager

from av.error import FFmpegError, PatchWelcomeError

from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.settings import MediaLimits


def invalid(message: str) -> RequestError:
    return RequestError(message, "invalid_media")


@contextmanager
def blaming_the_file(name: str) -> Iterator[None]:
    """Parsers raise anything at all on a damaged file, from KeyError to SyntaxError."""
    try:
        yield
    except PatchWelcomeError as error:
        raise invalid(
            f"the {name} joins streams of different forms, or uses another feature of its format "
            "that is not supported; encode it again as one stream"
        ) from error
    except FFmpegError as error:
        raise invalid(f"the {name} is damaged or cut short ({error.strerror})") from error
    except (RequestError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).strip()[:200] or type(error).__name__
        raise invalid(f"the {name} is damaged or cut short ({reason})") from error


def too_many_pixels(found: str, limits: MediaLimits) -> RequestError:
    return over_limit(found, f"{limits.max_source_pixels:,} pixels", "max_source_pixels")


def check_pixels(width: int, height: int, limits: MediaLimits) -> None:
    if width * height > limits.max_source_pixels:
        raise too_many_pixels(f"the picture is {width}x{height}, {width * height:,} pixels", limits)


def check_duration(seconds: float, limits: MediaLimits) -> None:
    # Sums of timestamps are not exact, and a source of just the limit is within it.
    if seconds > limits.max_source_duration + 1e-6:
        found = f"the source lasts at least {seconds:.6g} s"
        raise over_limit(found, f"{limits.max_source_duration:g} s", "max_source_duration")


def allowed_shortfall(seconds: float) -> float:
    """How much of a source of this length may be padded, rather than refused, if it is missing."""
    return max(0.5, 0.02 * seconds)
