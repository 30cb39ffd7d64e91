"""Video: what a file shows, and its frames at planned times."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, repeat

import av

from omnipipe.media.ffmpeg.containers import audio_track, is_still, packet_bytes, packets
from omnipipe.media.ffmpeg.scaling import PartScaler
from omnipipe.media.fitting import padded
from omnipipe.media.orientation import Orientation, Pixels, orientation_of
from omnipipe.media.probes import Source, VideoProbe
from omnipipe.media.refusals import allowed_shortfall, check_duration, invalid
from omnipipe.media.targets import VideoTarget
from omnipipe.media.time_range import ALL, Excerpt, Landmark, TimeRange
from omnipipe.media.video.excerpts import scan, survey, window
from omnipipe.media.video.seeking import Player, find_frames, open_player
from omnipipe.media.video.timeline import Timeline, VideoScan
from omnipipe.protocol.settings import MediaLimits

Finder = Callable[[Sequence[int]], Iterator[av.VideoFrame]]
"""Gives the frames of the packets with these numbers."""

# References, frames waiting for their turn, and the decoder's tables for each.
FRAMES_HELD = {"h264": 24, "hevc": 24, "vvc": 24}
FRAMES_HELD_BY_OTHERS = 14
USUAL_BITS = 12
BYTES_PER_PACKET = 200
"""In the timeline and in the container's index."""


def probe(source: Source, limits: MediaLimits, time_range: TimeRange = ALL) -> VideoProbe:
    timeline, seconds, heard = survey(source, limits, None if time_range == ALL else time_range)
    # Encoders round a sound up to whole packets, which must not push a video over the limit.
    check_duration(heard - 0.1, limits)
    time_range.check_within(seconds, "video")

    # Rotation and the shape of the pixels may be known to the decoder alone.
    with open_player(source, limits) as player:
        if (first := next(player.play(), None)) is None:
            if is_still(player.container):
                raise invalid("the picture is damaged or cut short")
            raise invalid("the video is damaged: none of its frames can be decoded")
        size = _display_size(player, first)
        held = _held_bytes(player, max(first.format.padded_bits_per_pixel, USUAL_BITS))
        count = max(len(timeline.times), len(player.track.index_entries))
        has_track = audio_track(player.container) is not None
    memory = held + packet_bytes(source) + BYTES_PER_PACKET * count
    if time_range == ALL:
        return VideoProbe(*size, seconds, len(timeline.shown), heard > 0, heard, memory)

    part = window(timeline.times[timeline.shown], timeline.seconds, time_range)
    heard = min(max(seconds, heard), time_range.end) - time_range.start if has_track else 0.0
    landmark = None if timeline.sought is None else Landmark(timeline.sought)
    excerpt = Excerpt(time_range, seconds, timeline.origin, landmark, part.first_frame)
    return VideoProbe(*size, part.seconds, part.frames, has_track, heard, memory, excerpt)


def probing_bytes(source: Source, limits: MediaLimits) -> int:
    """The depth is not known yet, but a probe's few frames leave room for deep ones."""
    with open_player(source, limits) as player:
        return _held_bytes(player, USUAL_BITS)


def timeline_of(source: Source, limits: MediaLimits, excerpt: Excerpt | None = None) -> Timeline:
    sought = excerpt.landmark.time if excerpt and excerpt.landmark else None
    with open_player(source, limits, sought) as player:
        if excerpt:
            return scan(player, limits, excerpt.origin, excerpt.time_range.end, sought)
        pictures = VideoScan(player.track, limits)
        for packet in packets(player.container, player.track):
            pictures.add(packet)
        return pictures.finish()


def decode(source: Source, target: VideoTarget, limits: MediaLimits) -> Iterator[Pixels]:
    timeline = timeline_of(source, limits, target.excerpt)
    check_reach(target, timeline.seconds)
    find = partial(find_frames, source, timeline, limits=limits)
    yield from fitted(find, timeline.on_show(target.times), target)


def fitted(
    find: Finder,
    numbers: Sequence[int],
    target: VideoTarget,
    orientation: Orientation | None = None,
) -> Iterator[Pixels]:
    """The frames of these packets, which may repeat. By default all are turned as the first."""
    runs = [(number, len(list(run))) for number, run in groupby(numbers)]
    fit, scale = target.fit, None
    for frame, (_, repeats) in zip(find([number for number, _ in runs]), runs, strict=False):
        orientation = orientation or orientation_of(frame)
        if scale is None:
            size = orientation.size(*fit.inner(target.width, target.height))
            scale = PartScaler(*size, target.filter, orientation.stored(fit.crop))
        yield from repeat(padded(orientation.upright(scale(frame)), fit), repeats)


def check_reach(target: VideoTarget, seconds: float) -> None:
    if target.times[-1] > seconds + allowed_shortfall(seconds):
        raise invalid(
            f"the video ends at {seconds:.1f} s, but a frame at {target.times[-1]:.1f} s is planned"
        )


def _held_bytes(player: Player, bits: int) -> int:
    frames = FRAMES_HELD.get(player.decoder.name, FRAMES_HELD_BY_OTHERS)
    return frames * player.most_pixels * bits // 8


def _display_size(player: Player, frame: av.VideoFrame) -> tuple[int, int]:
    aspect = player.track.sample_aspect_ratio or player.decoder.sample_aspect_ratio or 1
    if not 1 / 10 <= aspect <= 10:
        aspect = 1
    return orientation_of(frame).size(max(1, round(frame.width * aspect)), frame.height)
