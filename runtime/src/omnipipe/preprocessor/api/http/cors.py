"""Letting pages from `--allowed-origins` call the API from a browser."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

_READABLE_HEADERS = ("Retry-After", "Server-Timing", "X-Finish-Reason", "X-Request-Id")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def with_cors(app: ASGIApp, allowed: Iterable[str]) -> ASGIApp:
    """Raises ValueError for an entry that is not an origin."""
    origins = [_origin(part.strip()) for entry in allowed for part in entry.split(",")]
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=_READABLE_HEADERS,
    )


def _origin(entry: str) -> str:
    """As a browser writes it: in lower case, with no default port and no slash at the end."""
    if entry == "*":
        return entry
    url = urlsplit(entry.lower())
    if not url.scheme or not url.hostname or url.path.strip("/") or "*" in entry:
        raise ValueError(f"{entry!r} is not an origin such as https://app.example, nor a lone *")
    return f"{url.scheme}://{url.netloc.removesuffix(_DEFAULT_PORTS.get(url.scheme, ''))}"
