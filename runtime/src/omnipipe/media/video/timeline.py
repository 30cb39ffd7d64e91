"""The frames of a video track, from its packets alone: when it is shown and what it needs."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from av.video.stream import VideoStream
from numpy.typing import NDArray

from omnipipe.media.ffmpeg.clock import Clock
from omnipipe.media.ffmpeg.containers import Packet
from omnipipe.media.refusals import check_duration, invalid
from omnipipe.protocol.settings import MediaLimits

MAX_PACKETS = 4_000_000
"""Two hours at over 500 frames a second. It bounds the memory of a timeline."""
MOST_REORDERED = 32
"""No frame is stored after more than this many that are shown later."""
ROUNDING = 0.002
"""Matroska rounds times to milliseconds, so a frame this much after a moment is the one meant."""

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Timeline:
    """Packets are numbered in the order in which they are stored, which is the decoding order."""

    origin: float
    """When the first frame is shown, on the container's clock."""
    seconds: float
    times: NDArray[np.float64]
    """For each packet, when it is shown after the first frame; NaN if an edit hides it."""
    shown: Numbers
    """The packets that are shown, in that order."""
    keyframes: Numbers
    stamps: Numbers
    """For each keyframe, its timestamp in the container, to seek to."""
    positions: Numbers
    """For each keyframe, its place in the file, to tell where a seek has led."""
    stamped: bool
    """If false, `times` are right only as a set: frames take them in the order they come out."""
    sought: float | None = None
    """For a part of a track, the time on the container's clock that was sought to find packet 0."""

    def on_show(self, moments: Sequence[float]) -> list[int]:
        """The packet whose frame is on show at each moment."""
        slack = min(ROUNDING, self.seconds / len(self.shown) / 4)
        after = np.searchsorted(self.times[self.shown], np.add(moments, slack), "right")
        return [int(number) for number in self.shown[np.maximum(after - 1, 0)]]

    def entry(self, number: int) -> int:
        """Which of `keyframes` decoding must start from to reach this packet."""
        index = int(np.searchsorted(self.keyframes, number, "right")) - 1
        # A frame shown before its keyframe also draws on the group before.
        if index > 0 and not self.times[self.keyframes[index]] <= self.times[number]:
            index -= 1
        return max(index, 0)

    @property
    def reordering(self) -> int:
        """How many frames a decoder must hold back to put them out in order."""
        stored_rank = np.argsort(np.argsort(self.shown))
        return int((stored_rank - np.arange(len(self.shown))).max())


class VideoScan:
    """Builds a Timeline from the packets of a track."""

    def __init__(self, track: VideoStream, limits: MediaLimits) -> None:
        self._clock = Clock(track, limits)
        self._limits = limits
        self._times = array("d")
        self._keyframes = array("q")

    def add(self, packet: Packet) -> None:
        number = len(self._times)
        if number == MAX_PACKETS:
            raise invalid(f"the video has over {MAX_PACKETS:,} frames; lower its frame rate")
        if packet.is_keyframe:
            self._keyframes.extend((number, packet.pts or 0, packet.pos or -1))
        self._times.append(np.nan if packet.is_discard else self._clock.place(packet))

    def add_until(self, packets: Iterable[Packet], time: float) -> None:
        """Stops when every frame up to this time on the container's clock has been added."""
        later = 0
        for packet in packets:
            self.add(packet)
            later += bool(self._keyframes) and self._times[-1] > time
            if later > MOST_REORDERED:
                return

    def finish(self, origin: float | None = None, sought: float | None = None) -> Timeline:
        """A part of a track is given the `origin` of the whole."""
        times = np.array(self._times)
        keyframes, stamps, positions = np.array(self._keyframes or (0, 0, -1)).reshape(-1, 3).T
        if len(times):
            # A recording that was cut between keyframes has no picture until its first one.
            times[: keyframes[0]] = np.nan
            times[times < times[keyframes[0]]] = np.nan
        shown = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        if not len(shown):
            raise invalid("the video has no frames")
        origin = float(times[shown[0]]) if origin is None else origin
        seconds = round(self._clock.end - origin, 9)
        if seconds <= 0:
            raise invalid("the video's timestamps run backwards")
        check_duration(seconds, self._limits)
        times -= origin
        keyframes = np.ascontiguousarray(keyframes)
        return Timeline(
            origin, seconds, times, shown, keyframes, stamps, positions, self._clock.stamped, sought
        )
