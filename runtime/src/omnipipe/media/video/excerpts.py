"""A time range of a video: which frames it has, found without reading the rest where possible."""

from contextlib import suppress
from math import floor, inf
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import ArrayLike

from omnipipe.media.audio.decoder import AudioScan
from omnipipe.media.ffmpeg.containers import audio_track, is_indexed, packets, seek
from omnipipe.media.probes import Source
from omnipipe.media.time_range import LEAD_IN, TimeRange
from omnipipe.media.video.seeking import Player, open_player
from omnipipe.media.video.timeline import Timeline, VideoScan
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits

HELD = 1.0
"""A frame that stays on show for longer, as a slide does, belongs to a range that begins in it."""
_EXACT = 1e-6
_FAR = 1e7
"""Seconds after the start of any video at which it has ended."""


class FrameWindow(NamedTuple):
    first_frame: float
    seconds: float
    frames: int


class Survey(NamedTuple):
    """What a scan tells of a video. Seconds count from its first frame."""

    timeline: Timeline
    """It may have only the frames around a range."""
    seconds: float
    audio_seconds: float


def window(starts: ArrayLike, last_end: float, time_range: TimeRange) -> FrameWindow:
    """Of frames shown from `starts` on, those in the range. As in Qwen's tools, both ends count."""
    times, start, end = np.asarray(starts), time_range.start, time_range.end
    first = int(np.searchsorted(times, start - _EXACT))
    stop = int(np.searchsorted(times, end + _EXACT, "right"))
    if first == stop or times[first] - start > HELD:
        first -= 1
    begin = max(float(times[first]), start - _EXACT)
    finish = min(float(times[stop]) if stop < len(times) else last_end, end + HELD)
    return FrameWindow(begin, round(finish - begin, 9), stop - first)


def survey(source: Source, limits: MediaLimits, time_range: TimeRange | None = None) -> Survey:
    """With a range, and a file that has an index, only the range and the two ends are read."""
    if time_range:
        try:
            with suppress(av.FFmpegError), open_player(source, limits) as player:
                if is_indexed(player.container) and (
                    found := _by_index(player, time_range, limits)
                ):
                    return found
        except RequestError as error:  # the index of a file that was cut off leads nowhere
            if error.code != "invalid_media":
                raise
    with open_player(source, limits) as player:
        return _scan_to_end(player, limits, None)


def scan(
    player: Player, limits: MediaLimits, origin: float, end: float, sought: float | None
) -> Timeline:
    """The frames from where the player is to `end` seconds after `origin`."""
    pictures = VideoScan(player.track, limits)
    pictures.add_until(packets(player.container, player.track), origin + end)
    return pictures.finish(origin, sought)


def _by_index(player: Player, time_range: TimeRange, limits: MediaLimits) -> Survey | None:
    opening, stream = VideoScan(player.track, limits), packets(player.container, player.track)
    opening.add_until(stream, -inf)
    timeline = opening.finish()
    origin = timeline.origin
    if (early := floor(time_range.start) - LEAD_IN) > timeline.seconds:
        seek(player.track, origin + min(early, _FAR))
        timeline = scan(player, limits, origin, time_range.end, origin + min(early, _FAR))
    else:
        opening.add_until(stream, origin + time_range.end)
        timeline = opening.finish()
    if timeline.times[timeline.shown[0]] > time_range.start:
        return None
    seek(player.track, origin + _FAR)
    return _scan_to_end(player, limits, origin)._replace(timeline=timeline)


def _scan_to_end(player: Player, limits: MediaLimits, origin: float | None) -> Survey:
    pictures, track = VideoScan(player.track, limits), audio_track(player.container)
    sound = AudioScan(track, limits) if track else None
    for packet in packets(player.container, *filter(None, (player.track, track))):
        (sound if sound and packet.stream_index != player.track.index else pictures).add(packet)
    timeline, span = pictures.finish(origin), sound.span() if sound else None
    return Survey(timeline, timeline.seconds, max(0.0, span[1] - timeline.origin) if span else 0.0)
