"""A call's audio formats. Inside, audio is PCM16 at the rate of the format that it came in."""

import io
import wave
from typing import Literal

import numpy as np
import pybase64
import soxr
from numpy.typing import NDArray

from omnipipe.preprocessor.api.common.sources import PCM16_RATE
from omnipipe.preprocessor.output.audio_formats import pcm16
from omnipipe.protocol.errors import RequestError

Encoding = Literal["audio/pcm", "audio/pcmu", "audio/pcma"]

WAV_HEADER_BYTES = 44
_G711_RATE = 8000


class _G711:
    def __init__(self, negative: NDArray[np.bool], magnitudes: NDArray[np.int32]) -> None:
        self.levels = np.where(negative, -magnitudes, magnitudes).astype("<i2")
        self._rising = np.argsort(self.levels, kind="stable").astype(np.uint8)
        ordered = self.levels[self._rising].astype(np.float32)
        self._midpoints = (ordered[1:] + ordered[:-1]) / 2

    def encode(self, pcm: bytes) -> bytes:
        nearest = np.searchsorted(self._midpoints, np.frombuffer(pcm, "<i2"), "right")
        return self._rising[nearest].tobytes()


def _laws() -> dict[Encoding, _G711]:
    """A code is a sign, a segment of 3 bits and a step of 4, with some bits inverted."""
    mu, a = (np.arange(256, dtype=np.int32) ^ inverted for inverted in (0xFF, 0x55))
    segment, step = a >> 4 & 7, ((a & 15) << 4) + 8
    return {
        "audio/pcmu": _G711(mu > 127, ((((mu & 15) << 3) + 132) << (mu >> 4 & 7)) - 132),
        "audio/pcma": _G711(a < 128, np.where(segment, (step + 256) << segment >> 1, step)),
    }


_LAWS = _laws()


def rate_of(encoding: Encoding) -> int:
    return _G711_RATE if encoding in _LAWS else PCM16_RATE


def decoded(text: str, encoding: Encoding) -> bytes:
    """The PCM16 of an event's base64."""
    try:
        content = pybase64.b64decode(text, validate=True)
    except ValueError:
        raise RequestError("it is not valid base64", "invalid_value") from None
    if law := _LAWS.get(encoding):
        return law.levels[np.frombuffer(content, np.uint8)].tobytes()
    if len(content) % 2:
        why = f"audio/pcm has 2 bytes for each sample, but this has {len(content)} bytes"
        raise RequestError(why, "invalid_value")
    return content


def encoded(pcm: bytes, encoding: Encoding) -> bytes:
    return _LAWS[encoding].encode(pcm) if encoding in _LAWS else pcm


def as_wav(pcm: bytes, rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, len(pcm) // 2, "NONE", ""))
        sound.writeframesraw(pcm)
    return file.getvalue()


class SpeechEncoder:
    """Turns one answer's waveform into the caller's format, chunk by chunk."""

    def __init__(self, rate: int, encoding: Encoding) -> None:
        self._encoding = encoding
        wanted = rate_of(encoding)
        self._resampler = None if rate == wanted else soxr.ResampleStream(rate, wanted, 1)
        self._samples = 0

    @property
    def milliseconds(self) -> float:
        return 1000 * self._samples / rate_of(self._encoding)

    def encode(self, samples: NDArray[np.float32], last: bool) -> bytes:
        if self._resampler:
            samples = self._resampler.resample_chunk(samples.copy(), last)
        self._samples += len(samples)
        return encoded(pcm16(samples), self._encoding)
