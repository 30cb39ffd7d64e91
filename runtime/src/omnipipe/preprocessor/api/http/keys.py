"""API keys, read from files so that they can rotate without a restart."""

import hashlib
import hmac
import logging
import time
from pathlib import Path

from omnipipe.protocol.errors import RequestError

log = logging.getLogger(__name__)

_REREAD_SECONDS = 1.0
_READ_TRIES = 3
"""A read can fail for an instant while a mounted Secret is swapped."""


class Keys:
    def __init__(self, location: str | None) -> None:
        self._path = Path(location) if location else None
        self._read_at = time.monotonic()
        self._hashes = _read(self._path) if self._path else []
        if self._path and not self._hashes:
            raise ValueError(f"{self._path} holds no key")

    def check(self, authorization: str) -> None:
        if self._path is None:
            return
        self._refresh(self._path)
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise _refused("no API key was given; send it as `Authorization: Bearer KEY`")
        # Hashes are of one length, and all are compared, so timing tells nothing of any key.
        given = hashlib.sha256(key.strip().encode("latin-1")).digest()
        if not sum(hmac.compare_digest(given, known) for known in self._hashes):
            raise _refused("the API key is not valid")

    def _refresh(self, path: Path) -> None:
        if time.monotonic() - self._read_at < _REREAD_SECONDS:
            return
        self._read_at = time.monotonic()
        for _ in range(_READ_TRIES):
            try:
                self._hashes = _read(path)
                return
            except OSError as error:
                cause = error
        self._hashes = []
        log.error("refusing every request, since the API keys cannot be read: %s", cause)


def _read(path: Path) -> list[bytes]:
    files = path.iterdir() if path.is_dir() else [path]
    return [
        hashlib.sha256(line.strip()).digest()
        for file in files
        if file == path or (file.is_file() and not file.name.startswith("."))
        for line in file.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
        if line.strip() and not line.lstrip().startswith(b"#")
    ]


def _refused(message: str) -> RequestError:
    return RequestError(message, "invalid_api_key", 401)
