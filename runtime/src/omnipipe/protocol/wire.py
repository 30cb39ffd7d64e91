"""Messages as bytes.

A preprocessor opens with PREAMBLE. Then, both ways, each message is a big-endian 32-bit length and
that many bytes of MessagePack.
"""

import asyncio
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import msgspec

from omnipipe.protocol.exchange import Data, Hello, Offer, ToPreprocessor, ToThinker, WireMessage

VERSION = 2
MAGIC = b"\x89OMNI"
"""No HTTP request starts so, which lets one port serve both work and probes."""
PREAMBLE = MAGIC + bytes([VERSION])

MAX_MESSAGE_BYTES = 32 * 1024**2
DATA_CHUNK_BYTES = 1024**2
_HEADER_BYTES = 4
_EMPTY_BINARY, _LONG_BINARY = b"\xc4\0", b"\xc6"

M = TypeVar("M", bound=WireMessage)

TO_THINKER: msgspec.msgpack.Decoder[ToThinker] = msgspec.msgpack.Decoder(ToThinker)
TO_PREPROCESSOR: msgspec.msgpack.Decoder[ToPreprocessor] = msgspec.msgpack.Decoder(ToPreprocessor)
_encoder = msgspec.msgpack.Encoder()


class WireError(ConnectionError):
    """The peer hung up, or sent what the exchange does not allow."""


def encode(message: WireMessage) -> bytearray:
    frame = bytearray(_HEADER_BYTES)
    _encoder.encode_into(message, frame, _HEADER_BYTES)
    frame[:_HEADER_BYTES] = (len(frame) - _HEADER_BYTES).to_bytes(_HEADER_BYTES)
    return frame


def head_of(data: Data) -> bytes:
    """What precedes the chunk in its message, so that the chunk can be sent without a copy."""
    fields = _encoder.encode(Data(data.key, data.offset, memoryview(b"")))
    head = fields.removesuffix(_EMPTY_BINARY) + _LONG_BINARY + len(data.chunk).to_bytes(4)
    return (len(head) + len(data.chunk)).to_bytes(_HEADER_BYTES) + head


def decode(body: bytes | memoryview, decoder: msgspec.msgpack.Decoder[M]) -> M:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WireError(f"malformed message: {error}") from error


class Reader(Protocol):
    async def readexactly(self, count: int, /) -> bytes | memoryview: ...


@dataclass(eq=False)
class Connection(Generic[M]):
    """One end of an exchange. It receives messages of type M."""

    _reader: Reader
    _writer: asyncio.StreamWriter
    _decoder: msgspec.msgpack.Decoder[M]

    async def receive(self) -> M:
        try:
            length = int.from_bytes(await self._reader.readexactly(_HEADER_BYTES))
            if length > MAX_MESSAGE_BYTES:
                raise WireError(f"a message of {length} bytes is over the wire's limit")
            return decode(await self._reader.readexactly(length), self._decoder)
        except asyncio.IncompleteReadError as error:
            raise WireError("the connection closed") from error

    async def send(self, message: WireMessage) -> None:
        if self._writer.is_closing():
            raise WireError("the connection closed")
        self._writer.write(encode(message))
        await self._writer.drain()

    def descriptor(self) -> int:
        """The socket's, which does not block, for another process to write messages to."""
        if self._writer.is_closing():
            raise WireError("the connection closed")
        assert not self._writer.transport.get_write_buffer_size()
        return int(self._writer.get_extra_info("socket").fileno())

    async def open_with(self, message: Offer | Hello) -> None:
        """In one write with the preamble, which wakes the thinker once."""
        self._writer.write(PREAMBLE + encode(message))
        await self._writer.drain()

    def close(self) -> None:
        """Close once what was sent has left."""
        self._writer.close()

    def abort(self) -> None:
        """Close now, dropping what is unsent."""
        self._writer.transport.abort()
