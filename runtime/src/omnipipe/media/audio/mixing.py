"""Decoded audio frames of any depth and channel count to mono float32."""

import av
import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
Block = tuple[int, Samples]
"""Mono samples and their rate."""

BLOCK = 2**15
"""Samples gathered, over all channels. Larger blocks would each need new pages from the kernel."""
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
        self._block = 0
        self._to_drop = 0

    def add(self, frame: av.AudioFrame) -> list[Block]:
        """Gives up what has been gathered, if that is enough or this frame is of another form."""
        frame.pts = None
        if self._block:
            try:
                self._queue.write(frame)
            except ValueError:  # the rate, the depth or the channels have changed
                return self._restart(frame)
            return self.drain() if self._queue.samples >= self._block else []
        return self._restart(frame)

    def _restart(self, frame: av.AudioFrame) -> list[Block]:
        gathered = self.drain()
        self._queue, self._block = av.AudioFifo(), BLOCK // frame.layout.nb_channels
        self._queue.write(frame)
        return gathered

    def drop(self, count: int) -> None:
        """Leaves out this many of the samples that come next."""
        self._to_drop += max(count, 0)

    def drain(self) -> list[Block]:
        if (gathered := self._queue.read()) is None:
            return []
        dropped = min(self._to_drop, gathered.samples)
        self._to_drop -= dropped
        return [(gathered.sample_rate, _mono(gathered)[dropped:])]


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
        mono: Samples = np.add(channels[0], channels[1] if count > 1 else 0, dtype=np.float32)
        for channel in channels[2:]:
            mono += channel
        if silence:
            mono -= silence * count
        mono *= 1 / (full_scale * count)
        if not mono @ mono <= LOUDEST**2:
            mono = np.nan_to_num(mono, posinf=0, neginf=0).clip(-LOUDEST, LOUDEST)
    return mono
