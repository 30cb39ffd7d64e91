"""A source as a file that has no name, so that no decoder can take a hint from one."""

import io
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO

from omnipipe.media.probes import PartialFile, Source
from omnipipe.protocol.errors import RequestError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class MissingBytesError(RequestError):
    """A partial file was read where it has no piece. Fetch that piece, and make the call again."""

    def __init__(self, offset: int) -> None:
        super().__init__("a part of the file has not been fetched", "internal_error", 500)
        self.offset = offset

    def __reduce__(self) -> tuple[Callable[[int], RequestError], tuple[int]]:
        return MissingBytesError, (self.offset,)

    def at(self, param: str) -> RequestError:
        return self


def open_source(source: Source) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if isinstance(source, PartialFile):
        return io.BufferedReader(_Pieces(source))
    return os.fdopen(os.open(source, os.O_RDONLY), "rb")


def size_of(source: Source) -> int:
    if isinstance(source, PartialFile):
        return source.size
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def content_of(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source
    with open_source(source) as file:
        return file.read()


class _Pieces(io.RawIOBase):
    """Reads a partial file at the offsets of the whole."""

    def __init__(self, source: PartialFile) -> None:
        self._source = source
        self._descriptor = os.open(source.path, os.O_RDONLY)
        self._position = 0
        self._missing: MissingBytesError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := (0, self._position, self._source.size)[whence] + offset) < 0:
            raise ValueError("negative seek position")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        # PyAV keeps one exception until FFmpeg returns and prints any other, so raise only one.
        if self._missing or (at := self._position) >= self._source.size:
            return 0
        if (piece := self._source.piece_at(at)) is None:
            self._missing = MissingBytesError(at)
            raise self._missing
        wanted = memoryview(buffer)[: piece.end - at]
        count = os.preadv(self._descriptor, [wanted], piece.stored_at + at - piece.start)
        self._position += count
        return count

    def close(self) -> None:
        """Raises again, in case a parser took the missing bytes for damage or for the end."""
        if not self.closed:
            super().close()
            os.close(self._descriptor)
            if self._missing:
                raise self._missing
