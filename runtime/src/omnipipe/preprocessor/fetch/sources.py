"""Telling what a source string is: inline data, a URL or a local path."""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from urllib.parse import unquote, unquote_to_bytes

import pybase64

from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.units import MiB

_MAX_LOCATION = 16_384
_MAX_PERCENT_ENCODED = 8 * MiB  # unquoting takes many times its input in memory

# The type's parameters can hold commas: browsers write `video/webm;codecs=vp8,opus;base64,`.
_BASE64_DATA = re.compile(r"\s*data:.{0,512}?; ?base64,", re.IGNORECASE)
_FRAMES = re.compile(r"\s*data:video/(?:jpe?g|png|webp); ?base64,", re.IGNORECASE)
_FRAME = re.compile(r"[^,\s][^,]*")
_PLAIN_DATA = re.compile(r"\s*data:[^,]{0,512},", re.IGNORECASE)
_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]{0,30}):", re.IGNORECASE)
_FILE_URL = re.compile(r"file:(?://(?:localhost)?)?(/[^/].*)", re.IGNORECASE | re.DOTALL)
# JPEG, MP3 and AAC start with the byte 0xFF, which base64 writes as a slash.
_PATH = re.compile(r"/(?!9j/|[/+])")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_TO_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")


@dataclass(frozen=True)
class Url:
    text: str


@dataclass(frozen=True)
class LocalPath:
    text: str


def parse_source(text: str) -> bytes | Url | LocalPath:
    if header := _BASE64_DATA.match(text):
        return _not_empty(_from_base64(text, header.end(), "the data: URL's base64 is broken"))
    if header := _PLAIN_DATA.match(text):
        return _not_empty(_unquoted(text, header.end()))
    if scheme := _SCHEME.match(text):
        return _location(scheme[1].lower(), text)
    if _PATH.match(text) and len(text) <= _MAX_LOCATION:
        return LocalPath(text)
    return _not_empty(_from_base64(text, 0, "the source is no URL, absolute path or base64"))


def split_frames(text: str) -> Iterator[str] | None:
    """The frames of vLLM's `data:video/jpeg;base64,FRAME,FRAME,…`, each as a source of its own.

    None for any other source. They come one by one, so that a limit on their number holds early.
    """
    if not (header := _FRAMES.match(text)):
        return None
    frames = _FRAME.finditer(text, header.end())
    if (first := next(frames, None)) is None:
        raise _invalid("the source is empty")
    # vLLM's clients send bare base64, which could be mistaken for a path.
    return (f"data:;base64,{frame[0]}" for frame in chain([first], frames))


def _location(scheme: str, text: str) -> Url | LocalPath:
    if scheme == "data":
        raise _invalid("a data: URL needs a comma before its content")
    if len(text) > _MAX_LOCATION:
        raise _invalid(f"the URL is longer than {_MAX_LOCATION} characters")
    if scheme in ("http", "https"):
        return Url(text.strip())
    if scheme != "file":
        raise _invalid(f"{scheme}: URLs are not supported; use http, https, data or file")
    if local := _FILE_URL.fullmatch(text.strip()):
        return LocalPath(unquote(local[1]))
    raise _invalid("a file: URL needs an absolute path and no host, as in file:///media/cat.jpg")


def _from_base64(source: str, start: int, complaint: str) -> bytes:
    # Before any copy: with one emoji in it, each copy takes four times the text's length.
    if not source.isascii() and _NOT_ASCII.search(source, start):
        raise _invalid(complaint)
    text = source[start:]
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        pass  # not canonical: it may have line breaks, escapes, the URL-safe alphabet or no padding
    raw = _unquoted(text) if "%" in text else text.encode(errors="replace")
    raw = raw.translate(_TO_STANDARD_ALPHABET, b" \t\r\n").rstrip(b"=")
    raw += b"=" * (-len(raw) % 4)
    try:
        return pybase64.b64decode(raw, validate=True)
    except binascii.Error:
        raise _invalid(complaint) from None


def _unquoted(text: str, start: int = 0) -> bytes:
    if len(text) - start > _MAX_PERCENT_ENCODED:
        raise _invalid("percent-encoded data is limited to 8 MiB; send plain base64")
    return unquote_to_bytes(text[start:].encode(errors="replace"))


def _not_empty(content: bytes) -> bytes:
    if not content:
        raise _invalid("the source is empty")
    return content


def _invalid(message: str) -> RequestError:
    return RequestError(message, "invalid_source")
