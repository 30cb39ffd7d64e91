"""Leaving nothing behind: an engine's processes and scratch files end with the thinker."""

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import psutil

_REAP_SECONDS = 30


@contextlib.contextmanager
def swept() -> Iterator[Path]:
    """Gives a scratch folder. Until other handlers are set, SIGINT and SIGTERM exit at once."""
    scratch = Path(tempfile.mkdtemp(prefix="omnipipe-"))

    def leave(*_: object) -> NoReturn:
        # An exception could be swallowed by a library, or wait for its download threads.
        exit_now(scratch)

    signal.signal(signal.SIGINT, leave)
    signal.signal(signal.SIGTERM, leave)
    try:
        yield scratch
    finally:
        signal.signal(signal.SIGINT, leave)
        signal.signal(signal.SIGTERM, leave)
        _sweep(scratch)


def exit_now(scratch: Path) -> NoReturn:
    """Clean up, and exit without waiting for any thread."""
    _sweep(scratch)
    os._exit(0)


def _sweep(scratch: Path) -> None:
    children = psutil.Process().children(recursive=True)
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, _REAP_SECONDS)
    shutil.rmtree(scratch, ignore_errors=True)
