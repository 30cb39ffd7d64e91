"""Places to seek to in a sound, noted while it is probed, so that each part of it decodes cheaply.

Probes are remembered by the thousand, so each keeps its landmarks packed in bytes.
"""

import struct
from math import floor

from msgspec.structs import replace

from omnipipe.media.probes import AudioProbe
from omnipipe.media.time_range import ALL, LEAD_IN, Excerpt, Landmark, Link, TimeRange

SPACING = 60
"""Seconds between landmarks. Passing over this many of packets takes a few milliseconds."""

_ENTRY = struct.Struct("<ddqqq")
"""Seconds from the sound's start, the time on the link's clock, the byte position, and the link."""
_LINK_START = -1


def packed(link: Link | None, seconds: float, begin: float, landmarks: list[Landmark]) -> bytes:
    """Those of a link that starts `seconds` into the sound, at `begin` on its own clock."""
    ends = link or (0, 0)
    places = [(begin, _LINK_START), *((each.time, each.position) for each in landmarks)]
    return b"".join(_ENTRY.pack(seconds + time - begin, time, at, *ends) for time, at in places)


def excerpt_of(probe: AudioProbe, time_range: TimeRange) -> AudioProbe:
    """The probe of a part. If `probe` is of a part itself, times count from that part's start."""
    if time_range == ALL:
        return probe
    time_range.check_within(probe.seconds, "audio")
    outer = probe.excerpt or Excerpt(ALL, probe.seconds)
    start, end = time_range.start, min(time_range.end, probe.seconds)
    within = TimeRange(outer.time_range.start + start, outer.time_range.start + end)
    excerpt = Excerpt(within, outer.whole_seconds)
    first = first_second(within)
    for seconds, time, position, link_start, link_end in _ENTRY.iter_unpack(probe.landmarks):
        if seconds <= (first if position == _LINK_START else first - LEAD_IN / 2):
            landmark = None if position == _LINK_START else Landmark(time, position)
            link = (link_start, link_end) if link_end else None
            excerpt = replace(excerpt, origin=time - seconds, landmark=landmark, link=link)
    return replace(probe, seconds=end - start, excerpt=excerpt)


def first_second(time_range: TimeRange) -> int:
    """Where resampling starts. On a whole second, its samples are those of the whole sound."""
    return max(0, floor(time_range.start) - LEAD_IN // 2)
