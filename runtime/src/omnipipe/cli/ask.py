"""`omnipipe ask`: a small streaming client."""

import base64
import http.client
import json
import re
import sys
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from omnipipe.cli.terminal import printable
from omnipipe.protocol.errors import RequestError

_LOOPBACK = re.compile(r"https?://(localhost|127\.[0-9.]+|\[::1\])[:/]")
_PLACE = re.compile(r"messages\[0\]\.content\[(\d+)\]")


def content_part(file: Path, detail: str) -> dict[str, object]:
    from omnipipe.media.reading import kind_of

    try:
        kind = kind_of(file)
    except RequestError as error:
        raise error.at(str(file)) from None
    location = {"url": "data:;base64," + base64.b64encode(file.read_bytes()).decode()}
    if kind == "image":
        location["detail"] = detail
    return {"type": f"{kind}_url", f"{kind}_url": location}


def stream(
    server: str,
    api_key: str,
    body: Mapping[str, object],
    files: Sequence[Path],
    hear: Callable[[Mapping[str, Any]], None] | None = None,
) -> None:
    """Prints the answer, and its reasoning to stderr. `hear` gets each delta's audio."""
    server = server if "://" in server else f"http://{server}"
    url = server.rstrip("/").removesuffix("/v1") + "/v1/chat/completions"
    begun = reasoned = False
    try:
        for delta in _deltas(url, api_key, body):
            if hear:
                hear(delta.get("audio", {}))
            reasoning, text = delta.get("reasoning_content", ""), delta.get("content", "")
            pause = "\n\n" if reasoned and text and not begun else ""
            print(printable(reasoning) + pause, end="", file=sys.stderr, flush=True)
            reasoned = reasoned or bool(reasoning)
            if shown := text if begun else text.lstrip():
                print(printable(shown), end="", flush=True)
                begun = True
    except RequestError as error:
        names = [*map(str, files), "the question"]
        raise RequestError(_PLACE.sub(lambda m: names[int(m[1])], str(error))) from None
    finally:
        if begun or reasoned:
            print()


def _deltas(url: str, api_key: str, body: Mapping[str, object]) -> Iterator[dict[str, Any]]:
    headers = {"Content-Type": "application/json"}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key}"
    direct = [urllib.request.ProxyHandler({})] if _LOOPBACK.match(url) else []
    try:
        content = json.dumps({**body, "stream": True}).encode()
        request = urllib.request.Request(url, content, headers)
        with urllib.request.build_opener(*direct).open(request) as events:
            for line in events:
                if line.strip() == b"data: [DONE]":
                    return
                if line.startswith(b"data:"):
                    yield _delta(line.removeprefix(b"data:"))
    except urllib.error.HTTPError as error:
        raise RequestError(_message(error.read()) or f"{url} answered {error}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise RequestError(f"no answer from {url}: {reason}. Is the server running?") from None
    raise RequestError("the answer broke off")


def _delta(event: bytes) -> dict[str, Any]:
    if message := _message(event):
        raise RequestError(message)
    choice = json.loads(event)["choices"][0]
    if choice["finish_reason"] == "length":
        print("\n(cut at the token limit; see --max-tokens)", end="", file=sys.stderr)
    return dict(choice["delta"])


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return ""
