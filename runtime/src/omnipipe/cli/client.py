"""The chat client that `ask` and `batch` share. It needs none of the server's dependencies."""

import contextlib
import http.client
import json
import re
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from typing import Any

from omnipipe.protocol import ports
from omnipipe.protocol.errors import RequestError

LOCAL_SERVER = f"http://127.0.0.1:{ports.API}"
UNREACHABLE = "unreachable"
"""The code of an error for which no server gave a cause."""

_LOOPBACK = re.compile(r"https?://(localhost|127\.[0-9.]+|\[::1\])[:/]")


def api_root(server: str) -> str:
    """`server` may lack its scheme, and may end in `/v1`."""
    server = server if "://" in server else f"http://{server}"
    return server.rstrip("/").removesuffix("/v1") + "/v1"


class ChatClient:
    def __init__(self, server: str, api_key: str) -> None:
        self._url = f"{api_root(server)}/chat/completions"
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        no_proxy = [urllib.request.ProxyHandler({})] if _LOOPBACK.match(self._url) else []
        self._opener = urllib.request.build_opener(*no_proxy)

    def complete(self, body: Mapping[str, object]) -> dict[str, Any]:
        with self._post({**body, "stream": False}) as reply:
            return dict(json.load(reply))

    def stream(self, body: Mapping[str, object]) -> Iterator[dict[str, Any]]:
        """The choice of each chunk."""
        with self._post({**body, "stream": True}) as events:
            for line in events:
                if line.strip() == b"data: [DONE]":
                    return
                if line.startswith(b"data:"):
                    event = line.removeprefix(b"data:")
                    if error := _error_in(event, 500):
                        raise error
                    yield json.loads(event)["choices"][0]
        raise RequestError("the answer broke off")

    @contextlib.contextmanager
    def _post(self, body: Mapping[str, object]) -> Iterator[http.client.HTTPResponse]:
        try:
            request = urllib.request.Request(self._url, json.dumps(body).encode(), self._headers)
            with self._opener.open(request) as reply:
                yield reply
        except urllib.error.HTTPError as error:
            unexplained = RequestError(f"{self._url} answered {error}", "http_error", error.code)
            raise _error_in(error.read(), error.code) or unexplained from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            message = f"no answer from {self._url}: {reason}. Is the server running?"
            raise RequestError(message, UNREACHABLE, 503) from None


def _error_in(body: bytes, status: int) -> RequestError | None:
    try:
        error = json.loads(body)["error"]
        return RequestError(str(error["message"]), str(error.get("code")), status)
    except (ValueError, LookupError, TypeError):
        return None
