"""uvicorn's WebSockets, with a bound on their buffers and a reason whenever one is closed."""

from typing import Any

from uvicorn._types import ASGIReceiveEvent, ASGISendEvent
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Close, CloseCode, Frame, Opcode

from omnipipe.preprocessor.admission.output_memory import OutputMemoryBudget
from omnipipe.preprocessor.api.http.connection import LINGER_SECONDS
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.units import format_bytes

REFUSAL = "refusal"
"""The key, in a `websocket.disconnect` message, of the error for which the socket was closed."""

_READ_AHEAD_BYTES = 512 * 1024
"""Two reads of the socket. A burst of small events takes this much, so it is not charged."""


def close_reason(error: RequestError | None) -> str:
    """A close frame has room for 123 bytes."""
    return str(error or "").encode()[:123].decode(errors="ignore")


class WebSocketProtocol(WebSocketsSansIOProtocol):
    def __init__(self, budget: OutputMemoryBudget, max_call_bytes: int, **options: Any) -> None:
        super().__init__(**options)
        # A message over the limit gets an error event. One over twice that closes its socket.
        self.conn.max_size = self._longest = 2 * max_call_bytes
        self._charge = budget.for_call(max_call_bytes)
        self._arriving_bytes = 0
        self._handled_bytes = 0
        """Of the message that the application is working on."""
        self._is_refused = False

    def shutdown(self) -> None:
        """Calls go on after the port has closed to new work, and close themselves."""

    def connection_lost(self, exc: Exception | None) -> None:
        self._charge.resize(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._is_refused:
            self._arriving_bytes += len(data)
            super().data_received(data)
            self._charge_buffers()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._charge_buffers()

    async def receive(self) -> ASGIReceiveEvent:
        self._handled_bytes = 0
        self._charge_buffers()
        message = await super().receive()
        if self.queue.empty():
            self._handled_bytes, self._arriving_bytes = self._arriving_bytes, 0
        return message

    async def send(self, message: ASGISendEvent) -> None:
        await self.writable.wait()
        if not self._is_refused:
            await super().send(message)
            self._charge_buffers()

    def handle_ping(self) -> None:
        if self.writable.is_set() and not self._is_refused:
            super().handle_ping()
        else:  # pongs would pile up for a client that does not read
            self.conn.data_to_send()

    def send_receive_event_to_app(self) -> None:
        self.frames = [message := b"".join(self.frames)]
        if self.curr_msg_data_type == "text" and not message.isascii():
            try:
                message.decode()
            except UnicodeDecodeError as error:  # uvicorn would log it with a traceback
                why = f"the event is not valid UTF-8, at byte {error.start}"
                self._refuse(CloseCode.INVALID_DATA, RequestError(why, "invalid_json"))
                return
        super().send_receive_event_to_app()

    def handle_parser_exception(self) -> None:
        close = self.conn.close_sent
        if close and close.code == CloseCode.MESSAGE_TOO_BIG:
            found = f"the event has more than {format_bytes(self._longest)}"
            error = over_limit(found, format_bytes(self._longest // 2), "max_call_bytes", 413)
            self._refuse(close.code, error)
        else:
            why = f"the WebSocket frame is not valid: {self.conn.parser_exc}"
            self._refuse(CloseCode.PROTOCOL_ERROR, RequestError(why, "invalid_event"))

    def _charge_buffers(self) -> None:
        if self._is_refused or self.disconnected:
            return
        received = max(0, self._arriving_bytes + self._handled_bytes - _READ_AHEAD_BYTES)
        try:
            self._charge.resize(received + self.transport.get_write_buffer_size())
        except RequestError as error:
            self._refuse(CloseCode.TRY_AGAIN_LATER, error)

    def _refuse(self, code: int, error: RequestError) -> None:
        """Sends a close frame, and discards whatever the client still sends.

        Closing a socket that has unread bytes resets it, and the client would lose that frame.
        """
        if self._is_refused:
            return
        self._is_refused, self.frames = True, []
        self.conn.reader.discard()
        self._charge.resize(0)
        self.writable.set()
        ended: Any = {"type": "websocket.disconnect", "code": code, REFUSAL: error}
        self.queue.put_nowait(ended)
        if not self.handshake_complete or self.transport.is_closing():
            self.transport.abort()
            return
        if not self.close_sent:
            self.close_sent = True
            frame = Frame(Opcode.CLOSE, Close(code, close_reason(error)).serialize())
            self.transport.write(frame.serialize(mask=False))
            self.close_timer = self.loop.call_later(LINGER_SECONDS, self.transport.abort)
        self.transport.write_eof()
        self.transport.resume_reading()
