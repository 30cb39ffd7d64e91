"""A spoken answer's waveform as the bytes of a file."""

import io
import wave
from collections.abc import Iterable
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

Format = Literal["wav", "mp3", "flac", "opus", "aac", "pcm16"]

FULL_SCALE = 2**15 - 1

_CONTAINER_AND_CODEC = {
    "mp3": ("mp3", "libmp3lame"),
    "flac": ("flac", "flac"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
}
_BITS_A_SECOND = 64_000
_LEAST_SAMPLES = 1024
"""Encoders write no file, or one that cannot be read, for less than a frame or two."""
_BLOCK_SAMPLES = 2**16


def pcm16(samples: NDArray[np.float32]) -> bytes:
    levels: NDArray[np.float32] = np.rint(np.nan_to_num(samples).clip(-1, 1) * FULL_SCALE)
    return levels.astype("<i2").tobytes()


def encode(samples: NDArray[np.float32], rate: int, form: Format) -> bytes:
    if form not in ("pcm16", "wav") and len(samples) < _LEAST_SAMPLES:
        samples = np.pad(samples, (0, _LEAST_SAMPLES - len(samples)))
    starts = range(0, len(samples), _BLOCK_SAMPLES)
    blocks = (pcm16(samples[at : at + _BLOCK_SAMPLES]) for at in starts)
    file = io.BytesIO()
    if form == "pcm16":
        file.writelines(blocks)
    elif form == "wav":
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, rate, len(samples), "NONE", ""))
            for block in blocks:
                sound.writeframesraw(block)
    else:
        _compress(blocks, rate, form, file)
    return file.getvalue()


def _compress(blocks: Iterable[bytes], rate: int, form: Format, file: io.BytesIO) -> None:
    name, codec = _CONTAINER_AND_CODEC[form]
    with av.open(file, "w", format=name) as container:
        stream = container.add_stream(codec, rate, layout="mono", bit_rate=_BITS_A_SECOND)
        assert isinstance(stream, av.AudioStream)
        done = 0
        for block in blocks:
            frame = av.AudioFrame.from_ndarray(np.frombuffer(block, "<i2")[None], "s16", "mono")
            frame.sample_rate, frame.pts = rate, done
            done += frame.samples
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
