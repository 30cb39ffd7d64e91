"""A question about files and URLs, as the body of a chat completion request."""

import base64
import contextlib
import mimetypes
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from omnipipe.protocol.errors import RequestError, blaming
from omnipipe.protocol.extras import needing

_URL = re.compile(r"(https?|file)://\S+|data:\S+", re.IGNORECASE)
_TIME_RANGE = re.compile(r"#t=[^/#]*$")
_PART = re.compile(r"messages\[\d+\]\.content\[(\d+)\]")
_MEDIA_TYPES = ("image/", "video/", "audio/", "application/pdf")
_NEWER_EXTENSIONS = (".webp", ".avif", ".heic", ".mkv", ".m4a", ".flac", ".ogg")
"""Python's own table of types lacks these, and not every machine has a table of its own."""


@dataclass(frozen=True)
class Question:
    text: str = ""
    sources: Sequence[str] = ()
    """Paths and URLs. Each may end in a time range, such as `#t=60,80`."""
    system: str = ""
    detail: str = "auto"
    time_range: str = ""
    """A `#t=` fragment for the videos and sounds that have none of their own."""
    fields: Mapping[str, object] = field(default_factory=dict)
    """The rest of the request's body."""

    def body(self) -> dict[str, object]:
        """Reads the files."""
        content = [self._part(source) for source in self.sources]
        content += [{"type": "text", "text": self.text}] if self.text else []
        system = [{"role": "system", "content": self.system}] if self.system else []
        return {"messages": [*system, {"role": "user", "content": content}], **self.fields}

    @contextlib.contextmanager
    def naming_files(self) -> Iterator[None]:
        """Makes the server's errors name a file where they name a content part."""
        try:
            yield
        except RequestError as error:
            if "messages" in self.fields:
                raise
            names = [*(source.partition("?")[0][:200] for source in self.sources), "the question"]
            message = _PART.sub(lambda found: names[int(found[1])], str(error))
            raise RequestError(message, error.code, error.status) from None

    def _part(self, source: str) -> dict[str, object]:
        location, own_range = _without_range(source)
        if _URL.fullmatch(location):
            # Only the server sees a URL's content. As a `file` part it may be of any kind.
            guess = mimetypes.guess_type(urlsplit(location).path)[0] or ""
            kind, is_timed = "file", not guess.startswith(("image/", "application/pdf"))
        else:
            kind, location = _read(location)
            is_timed = kind in ("video", "audio")
        if own_range and not is_timed:
            raise RequestError("only a video or a sound has a time range", param=source)
        url = location + (own_range or self.time_range * is_timed)
        if kind in ("file", "pdf"):
            return {"type": "file", "file": {"file_data": url, "detail": self.detail}}
        detail = {"detail": self.detail} if kind == "image" else {}
        return {"type": f"{kind}_url", f"{kind}_url": {"url": url, **detail}}


def text_and_sources(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The question is the first argument that names no file or URL. There may be none."""
    at = next((at for at, each in enumerate(arguments) if not names_a_file(each)), None)
    if at is None:
        return "", list(arguments)
    return arguments[at], [*arguments[:at], *arguments[at + 1 :]]


def check_source(source: str) -> None:
    location, _ = _without_range(source)
    if os.path.isdir(location):  # noqa: PTH112
        message = "this is a folder; `omnipipe batch` asks about each file in one"
        raise RequestError(message, param=source)
    if not _URL.fullmatch(location) and not _exists(location):
        raise RequestError("there is no such file", param=source)


def relative_to(folder: Path, source: str) -> str:
    return source if _URL.fullmatch(source) else str(folder / source)


def names_a_file(argument: str) -> bool:
    """A mistyped `cta.jpg` counts too: a model would invent an answer about it."""
    location, _ = _without_range(argument)
    if _URL.fullmatch(location) or _exists(location):
        return True
    guess = mimetypes.guess_type(location)[0] or ""
    is_media = guess.startswith(_MEDIA_TYPES) or location.lower().endswith(_NEWER_EXTENSIONS)
    return is_media and len(location.split()) == 1


def _without_range(source: str) -> tuple[str, str]:
    found = _TIME_RANGE.search(source)
    return (source[: found.start()], found[0]) if found and not _exists(source) else (source, "")


def _exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110  # Path.exists raises for a long question


def _read(path: str) -> tuple[str, str]:
    """A file's kind, and its content as a data: URL."""
    with needing("preprocessor"):
        from omnipipe.media.reading import kind_of
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise RequestError(f"cannot read it: {error.strerror}", param=path) from None
    with blaming(path):
        return kind_of(content), "data:;base64," + base64.b64encode(content).decode()
