"""API keys, read from files so that they can rotate without a restart."""

import hashlib
import hmac
import logging
import time
from pathlib import Path

from omnipipe.preprocessor.admission.fairness import ANONYMOUS
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol import metrics
from omnipipe.protocol.errors import RequestError

log = logging.getLogger(__name__)

_REREAD_SECONDS = 1.0
_READ_TRIES = 3
"""A read can fail for an instant while a mounted Secret is swapped."""


class Keys:
    """A key's name is the name of its file, which in a Secret is the name of its entry."""

    def __init__(self, location: str | None, stats: Stats) -> None:
        self._path = Path(location) if location else None
        self._stats = stats
        self._read_at = time.monotonic()
        self._names: dict[bytes, str] = {}
        """By the hash of the key."""
        if self._path is None:
            stats.add_key(ANONYMOUS)
            return
        self._use(_read(self._path))
        if not self._names:
            raise ValueError(f"{self._path} holds no key")
        stats.gauge(metrics.API_KEYS).set_function(lambda: len(self._current()))

    def check(self, authorization: str) -> str:
        """The name of the key in this header. Raises RequestError if it has no valid key."""
        if self._path is None:
            return ANONYMOUS
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise _refused("no API key was given; send it as `Authorization: Bearer KEY`")
        # Hashes are of one length, and all are compared, so timing tells nothing of any key.
        given = hashlib.sha256(key.strip().encode("latin-1")).digest()
        names = [n for known, n in self._current().items() if hmac.compare_digest(given, known)]
        if not names:
            raise _refused("the API key is not valid")
        return names[0]

    def _current(self) -> dict[bytes, str]:
        if self._path and time.monotonic() - self._read_at >= _REREAD_SECONDS:
            self._reread(self._path)
        return self._names

    def _use(self, names: dict[bytes, str]) -> None:
        if self._names and not names:
            log.error("refusing every request, since %s has no API key now", self._path)
        for name in set(names.values()) - set(self._names.values()):
            self._stats.add_key(name)
        self._names = names

    def _reread(self, path: Path) -> None:
        self._read_at = time.monotonic()
        for _ in range(_READ_TRIES):
            try:
                self._use(_read(path))
                return
            except OSError as error:
                cause = error
        self._names = {}
        log.error("refusing every request, since the API keys cannot be read: %s", cause)


def _read(path: Path) -> dict[bytes, str]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return {
        hashlib.sha256(line.strip()).digest(): file.name
        for file in files
        if file == path or (file.is_file() and not file.name.startswith("."))
        for line in file.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
        if line.strip() and not line.lstrip().startswith(b"#")
    }


def _refused(message: str) -> RequestError:
    return RequestError(message, "invalid_api_key", 401)
