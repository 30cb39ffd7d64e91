"""A process's own scratch folder. Those that killed processes left beside it are removed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "omnipipe-queue-"


@contextlib.contextmanager
def scratch_folder(parent: str | None) -> Iterator[Path]:
    # A volume outlives its container, and has room for one queue only.
    for old in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(old):
            shutil.rmtree(old)
    # It takes its name only once it is locked, or a process starting now could remove it.
    draft = Path(tempfile.mkdtemp(prefix=".", dir=parent))
    with _locked(draft):
        folder = draft.rename(draft.with_name(_PREFIX + draft.name[1:]))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
