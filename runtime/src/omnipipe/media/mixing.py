"""Decoded audio frames of any depth and channel count to mono float32."""

from collections.abc import Iterator

import av
import numpy as np
from numpy.typing import NDArray

from omnipipe.media.refusals import invalid

Samples = NDArray[np.float32]

BLOCK = 2**17
"""The samples, over all channels, that are gathered before any arithmetic is done."""
RATES = range(1000, 3_072_001)
LOUDEST = 2.0**16
"""Float files may pass full scale, but squares of samples must stay finite."""
# Each sample format's type, its level of silence and its full scale.
ENCODINGS = {
    "u8": ("u1", 128, 2**7),
    "s16": ("i2", 0, 2**15),
    "s32": ("i4", 0, 2**31),
    "s64": ("i8", 0, 2**63),
    "flt": ("f4", 0, 1),
    "dbl": ("f8", 0, 1),
}


class Mixer:
    """Gathers frames into blocks, since NumPy's cost for each call is more than a frame's work."""

    def __init__(self) -> None:
        self._queue = av.AudioFifo()
        self._form = (0, "", "")
        self._block = 0
        self._to_drop = 0

    def prepare_for(self, frame: av.AudioFrame) -> Iterator[tuple[int, Samples]]:
        """Gives up what has been gathered, if that is enough or this frame is of another form."""
        form = (frame.sample_rate, frame.format.name, frame.layout.name)
        if form != self._form:
            if frame.sample_rate not in RATES:
                raise invalid(f"the audio declares {frame.sample_rate} samples a second")
            yield from self.drain()
            self._queue, self._form = av.AudioFifo(), form
            self._block = BLOCK // frame.layout.nb_channels
        elif self._queue.samples >= self._block:
            yield from self.drain()

    def add(self, frame: av.AudioFrame) -> None:
        frame.pts = None
        self._queue.write(frame)

    def drop(self, count: int) -> None:
        """Leaves out this many of the samples that come next."""
        self._to_drop += max(count, 0)

    def drain(self) -> Iterator[tuple[int, Samples]]:
        """What has been gathered, with its rate."""
        if (gathered := self._queue.read()) is not None:
            dropped = min(self._to_drop, gathered.samples)
            self._to_drop -= dropped
            yield gathered.sample_rate, _mono(gathered)[dropped:]


def _mono(frame: av.AudioFrame) -> Samples:
    dtype, silence, full_scale = ENCODINGS[frame.format.name.removesuffix("p")]
    count = frame.layout.nb_channels
    if frame.format.is_planar:
        channels = [
            np.frombuffer(memoryview(plane), dtype, frame.samples) for plane in frame.planes
        ]
    else:
        together = np.frombuffer(memoryview(frame.planes[0]), dtype, frame.samples * count)
        channels = list(together.reshape(-1, count).T)
    with np.errstate(all="ignore"):
        mono: Samples = channels[0].astype(np.float32)
        for channel in channels[1:]:
            mono += channel
        if silence:
            mono -= silence * count
        mono *= 1 / (full_scale * count)
        if not np.abs(mono).max() <= LOUDEST:
            mono = np.nan_to_num(mono, posinf=0, neginf=0).clip(-LOUDEST, LOUDEST)
    return mono
