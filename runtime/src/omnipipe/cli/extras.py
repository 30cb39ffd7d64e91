"""Turns a missing optional dependency into the command that installs it."""

import contextlib
from collections.abc import Iterator

from omnipipe.protocol.errors import StartError, StartFailure


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"in a clone of omnipipe, run: pip install '.[{extra}]'"
        message = f"{error.name} is not installed; {advice}"
        raise StartError(StartFailure.BAD_SETTINGS, message) from None
