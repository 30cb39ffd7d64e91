"""A source as a file that has no name, so that no decoder can take a hint from one."""

import io
import os
from typing import BinaryIO

from omnipipe.media.probes import Source


def open_source(source: Source) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return os.fdopen(os.open(source, os.O_RDONLY), "rb")


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def content_of(source: Source) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()
