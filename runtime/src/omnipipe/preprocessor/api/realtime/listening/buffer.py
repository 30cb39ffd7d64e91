"""The caller's audio that is not yet a turn. Times count from the start of the call's audio."""

from collections.abc import Iterator

from omnipipe.preprocessor.api.realtime.audio import Encoding, rate_of
from omnipipe.preprocessor.api.realtime.listening.detection import FRAME_MS, Hearing, Signal, hear
from omnipipe.preprocessor.api.realtime.listening.silero import Silero
from omnipipe.preprocessor.api.realtime.session import ServerVad


class InputBuffer:
    def __init__(self, encoding: Encoding, start_ms: int = 0) -> None:
        self.encoding = encoding
        self.bytes_a_ms = 2 * rate_of(encoding) // 1000
        self.start_ms = self._heard_ms = start_ms
        self._pcm = bytearray()
        self._hearing = Hearing()
        self._silero: Silero | None = None

    def __len__(self) -> int:
        return len(self._pcm)

    @property
    def end_ms(self) -> int:
        return self.start_ms + len(self._pcm) // self.bytes_a_ms

    @property
    def turn_start_ms(self) -> int | None:
        """None unless the caller is in the middle of a turn."""
        start = self._hearing.start_ms
        return None if start is None else max(start, self.start_ms)

    def append(self, pcm: bytes) -> None:
        self._pcm += pcm

    def listen(self, rules: ServerVad) -> Iterator[Signal]:
        """Goes through the frames that are new. The buffer may be changed between signals."""
        self._silero = self._silero or Silero(rate_of(self.encoding))
        while self._heard_ms + FRAME_MS <= self.end_ms:
            frame = self.between(self._heard_ms, self._heard_ms + FRAME_MS)
            self._heard_ms += FRAME_MS
            probability = self._silero.probability(frame)
            self._hearing, signal = hear(self._hearing, rules, probability, self._heard_ms)
            if signal:
                yield signal._replace(start_ms=max(signal.start_ms, self.start_ms))

    def stop_listening(self) -> None:
        """Ends any turn. Detection takes up again with the next audio."""
        self._hearing, self._heard_ms = Hearing(), self.end_ms

    def between(self, start_ms: int, end_ms: int | None = None) -> bytes:
        end = None if end_ms is None else self._offset(end_ms)
        return bytes(self._pcm[self._offset(start_ms) : end])

    def discard_until(self, time_ms: int) -> None:
        if time_ms > self.start_ms:
            del self._pcm[: self._offset(time_ms)]
            self.start_ms, self._heard_ms = time_ms, max(self._heard_ms, time_ms)

    def clear(self) -> None:
        self.discard_until(self.end_ms)
        self._pcm.clear()
        self.stop_listening()

    def _offset(self, time_ms: int) -> int:
        return (time_ms - self.start_ms) * self.bytes_a_ms
