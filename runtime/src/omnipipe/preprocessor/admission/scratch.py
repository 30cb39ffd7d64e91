"""A process's own scratch folder. Those that killed processes left beside it are removed."""

import contextlib
import fcntl
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger(__name__)

_PREFIX = "omnipipe-queue-"


class Scratch:
    """The folder is locked while its process lives, which is how the others tell it is in use."""

    def __init__(self, parent: str | None) -> None:
        self._parent = Path(parent or tempfile.gettempdir())
        self._lock = contextlib.ExitStack()
        # A volume outlives its container, and has room for one queue only.
        for old in self._parent.glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError), _locked(old):
                shutil.rmtree(old)
        self._folder = self._make()

    def folder(self) -> Path:
        """Makes it again if it was removed, as by a cleaner of old files. May raise OSError."""
        if not self._folder.is_dir():
            self._parent.mkdir(parents=True, exist_ok=True)
            self._folder = self._make()
            log.warning("the scratch folder was removed, so it has been made again")
        return self._folder

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._lock.close()

    def _make(self) -> Path:
        self._lock.close()
        # It takes its name only once it is locked, or a process starting now could remove it.
        draft = Path(tempfile.mkdtemp(prefix=".", dir=self._parent))
        self._lock.enter_context(_locked(draft))
        return draft.rename(draft.with_name(_PREFIX + draft.name[1:]))


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
