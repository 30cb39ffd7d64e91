"""The two ways to fail: one request, or a process that cannot start."""

import contextlib
from collections.abc import Iterator
from enum import IntEnum

from omnipipe.protocol.flags import flag


class RequestError(Exception):
    """Fails one request. The message is for its sender: what was wrong and what to do."""

    def __init__(
        self, message: str, code: str = "invalid_request", status: int = 400, param: str = ""
    ) -> None:
        super().__init__(message, code, status, param)
        self.message = message
        self.code = code
        self.status = status
        self.param = param

    def __str__(self) -> str:
        return f"{self.param}: {self.message}" if self.param else self.message

    def at(self, param: str) -> "RequestError":
        """This error about the part of the request at `param`, unless it names one already."""
        return RequestError(self.message, self.code, self.status, self.param or param)


@contextlib.contextmanager
def blaming(param: str) -> Iterator[None]:
    """A RequestError from the block is about this part of the request, unless it names one."""
    try:
        yield
    except RequestError as error:
        raise error.at(param) from None


def over_limit(found: str, limit: str, setting: str, status: int = 400) -> RequestError:
    """The refusal for a request that passes the field `setting` of MediaLimits."""
    message = f"{found}, over the limit of {limit} (the server's {flag(setting)})"
    return RequestError(message, "limit_exceeded", status)


class StartFailure(IntEnum):
    """Exit codes, by which the operator tells why a pod does not start."""

    OTHER = 1
    BAD_SETTINGS = 2
    MODEL_NOT_FOUND = 10
    MODEL_ACCESS_DENIED = 11
    MODEL_UNREACHABLE = 12
    MODEL_BROKEN = 13
    UNSUPPORTED_ARCHITECTURE = 14
    OUT_OF_MEMORY = 15
    OUT_OF_DISK = 16
    NO_GPU = 17
    MODEL_CHANGED = 18
    MODEL_TOO_LARGE = 19


class StartError(Exception):
    """Ends a process before it serves. The message becomes the pod's termination message."""

    def __init__(self, failure: StartFailure, message: str) -> None:
        super().__init__(failure, message)
        self.failure = failure
        self.message = message

    def __str__(self) -> str:
        return self.message


def bad_settings(message: str) -> StartError:
    return StartError(StartFailure.BAD_SETTINGS, message)


def broken_model(message: str) -> StartError:
    return StartError(StartFailure.MODEL_BROKEN, message)


def unsupported_model(message: str) -> StartError:
    return StartError(StartFailure.UNSUPPORTED_ARCHITECTURE, message)
