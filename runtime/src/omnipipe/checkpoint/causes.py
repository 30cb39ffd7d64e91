"""Why a download failed. A library's own message is never shown: it may quote credentials."""

import errno
import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from omnipipe.protocol.errors import StartError

FULL = (errno.ENOSPC, errno.EDQUOT)
_DISK_ERRORS = (
    *FULL,
    errno.EACCES,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.EFBIG,
    errno.EIO,
)


def chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def disk_error(error: BaseException) -> OSError | None:
    """The failure of the local disk that caused `error`, if there was one."""
    for cause in chain(error):
        for code in _DISK_ERRORS:
            # Rust libraries give the number only in their text.
            if getattr(cause, "errno", None) == code or f"(os error {code})" in str(cause):
                return OSError(code, os.strerror(code))
    return None


def network_reason(error: BaseException) -> str:
    for cause in chain(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {cause.verify_message}"
        if isinstance(cause, TimeoutError):
            return "it did not answer in time"
        if isinstance(cause, OSError) and cause.errno and cause.strerror:
            return cause.strerror.lower()
    return f"the transfer failed with {type(error).__name__}"


def host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2] or "an address with no http:// or https://"


@contextmanager
def plain_errors(explain: Callable[[Exception], StartError]) -> Iterator[None]:
    """Replaces a library's error with the disk's that caused it, or else with `explain`'s."""
    try:
        yield
    except StartError:
        raise
    except Exception as error:
        raise disk_error(error) or explain(error) from None
