"""When each packet of a track is played. Headers are not asked: they are often absent or wrong."""

from typing import cast

from av.format import Flags
from av.stream import Stream

from omnipipe.media.ffmpeg.containers import Packet
from omnipipe.media.refusals import check_duration
from omnipipe.protocol.settings import MediaLimits

RESTART = 0.5
"""A keyframe stamped this many seconds before an earlier packet begins a joined-on recording."""
SPLICE = 10.0
"""In broadcast formats, a longer leap is a new clock rather than a pause."""
TRIMMED = 1.0
"""Encoders add less than this at the ends of a track, and decoders take it off again."""


class Clock:
    """Follows one track's packets, in the order in which they are stored. Times are seconds."""

    def __init__(self, track: Stream, limits: MediaLimits) -> None:
        container = track.container.format
        self.tick = float(track.time_base or 0)
        self.offset = 0.0
        """What to add to a timestamp, for the jumps so far."""
        self.start: float | None = None
        self.end = 0.0
        self.stamped = container.name not in ("avi", "asf")
        """Whether packets say when they are shown, and not only when they are decoded."""
        self._may_splice = bool(container.flags & cast("int", Flags.ts_discont.value))
        self._latest = 0.0
        self.step = 0.04
        """How long the latest packet plays."""
        self._limits = limits
        self._longest = limits.max_source_duration + TRIMMED

    def place(self, packet: Packet) -> float:
        stamp = packet.pts if self.stamped else packet.dts
        if stamp is None:
            self.stamped = False
            stamp = packet.dts
        time = self.end if stamp is None else stamp * self.tick + self.offset
        if self.start is None:
            self.start = self._latest = time
        leap = time - self._latest
        if (leap < -RESTART and packet.is_keyframe) or (self._may_splice and abs(leap) > SPLICE):
            self.offset += self.end - time
            time = self.end
        # Where frames are reordered, only the last one stored tells how long the last is shown.
        if duration := packet.duration:
            self.step = abs(duration * self.tick)
        elif time > self._latest:
            self.step = time - self._latest
        if time > self._latest:
            self._latest = time
            if time - self.start > self._longest:
                check_duration(time - self.start, self._limits)
        self.end = self._latest + self.step
        return time
