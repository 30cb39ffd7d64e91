"""Letting pages from `--allowed-origins` call the API from a browser."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

_READABLE_HEADERS = ("Retry-After", "Server-Timing", "X-Finish-Reason", "X-Request-Id")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def with_cors(app: ASGIApp, allowed: Iterable[str]) -> ASGIApp:
    """Raises ValueError for an entry that is not an origin."""
    if not (origins := _origins(allowed)):
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=_READABLE_HEADERS,
    )


def may_call(origin: str, host: str, allowed: Iterable[str]) -> bool:
    """Browsers apply no CORS to a WebSocket, so its `Origin` header must be checked here."""
    is_own = origin.partition("://")[2] == host  # which some clients outside a browser send
    return is_own or bool({"*", origin} & set(_origins(allowed)))


def _origins(allowed: Iterable[str]) -> list[str]:
    return [_origin(part.strip()) for entry in allowed for part in entry.split(",")]


def _origin(entry: str) -> str:
    """As a browser writes it: in lower case, with no default port and no slash at the end."""
    if entry == "*":
        return entry
    url = urlsplit(entry.lower())
    if not url.scheme or not url.hostname or url.path.strip("/") or "*" in entry:
        raise ValueError(f"{entry!r} is not an origin such as https://app.example, nor a lone *")
    return f"{url.scheme}://{url.netloc.removesuffix(_DEFAULT_PORTS.get(url.scheme, ''))}"
