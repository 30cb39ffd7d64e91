"""Local files, from allowed folders only."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from omnipipe.protocol.errors import RequestError


class Folders:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = [Path(folder).expanduser().resolve() for folder in allowed]

    def open(self, text: str) -> BinaryIO:
        try:
            path = Path(os.path.realpath(text))
            # Checked before the file is touched, so that errors tell nothing of other folders.
            if not any(path.is_relative_to(folder) for folder in self._allowed):
                message = "the path is not in one of the server's --allowed-folders"
                raise RequestError(message, "source_forbidden")
            descriptor = _open_without_links(path)
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not a valid path"
            raise RequestError(f"cannot read the file: {reason}", "fetch_failed") from None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise RequestError("the path is not a regular file", "fetch_failed")
        return os.fdopen(descriptor, "rb")


def _open_without_links(path: Path) -> int:
    """The path was resolved, so a link in it now was swapped in after the check."""
    search = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(path.anchor, search)
    try:
        for name in path.parts[1:-1]:
            inner = os.open(name, search, dir_fd=folder)
            os.close(folder)
            folder = inner
        return os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    finally:
        os.close(folder)
