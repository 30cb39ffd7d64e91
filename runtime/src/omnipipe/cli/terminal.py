"""What a command says: text that is safe to print, and its last words in a pod."""

import contextlib
import re
from pathlib import Path

_TERMINATION_LOG = Path("/dev/termination-log")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r", ""))


def tell_kubernetes(message: str) -> None:
    """In a pod, leaves the container's termination message."""
    if _TERMINATION_LOG.exists():
        with contextlib.suppress(OSError):
            _TERMINATION_LOG.write_text(message)
