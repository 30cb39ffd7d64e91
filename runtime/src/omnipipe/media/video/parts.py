"""Dividing a video's planned frames at keyframes, so that several processes can decode them.

A part begins only where a single decoder would also skip ahead to a keyframe. So the parts together
decode the same packets as it does, and give the same pixels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from omnipipe.media.ffmpeg.containers import is_indexed, open_container
from omnipipe.media.image.opening import open_picture
from omnipipe.media.orientation import Orientation, Pixels, orientation_of
from omnipipe.media.probes import Source
from omnipipe.media.refusals import blaming_the_file
from omnipipe.media.targets import VideoTarget
from omnipipe.media.video.ffmpeg_decoder import Finder, check_reach, fitted, timeline_of
from omnipipe.media.video.pillow_decoder import is_for_ffmpeg
from omnipipe.media.video.seeking import find_frames, skim_frames
from omnipipe.media.video.timeline import Numbers, Timeline
from omnipipe.protocol.settings import MediaLimits

PARTS_A_WORKER = 8
"""With several, the workers finish together, and one that is needed elsewhere is soon free."""
LEAST_STARTS = 16
"""A part is at least this many times the work of starting on it."""

# Work is counted in decoded pixels, each of which takes about a nanosecond.
_FRAMES_TO_SCALE = 2
_FRAMES_TO_START = 3
_PIXELS_TO_OPEN = 2e6
_PIXELS_AN_INDEX_ENTRY = 200
_PIXELS_A_PACKET_READ = 3000


@dataclass(frozen=True)
class Division:
    """What all parts share, so that the file is scanned once."""

    target: VideoTarget
    limits: MediaLimits
    timeline: Timeline
    orientation: Orientation
    parts: tuple[range, ...]
    """Of the target's frames."""

    def skim(self, source: Source, frames: Sequence[int]) -> Iterator[Pixels]:
        """These frames, up to the first that is damaged or that the file's index misplaces."""
        return self._fitted(partial(skim_frames, source, self.timeline, limits=self.limits), frames)

    def decode(self, source: Source, frames: Sequence[int]) -> Iterator[Pixels]:
        """All of these frames, even if that takes decoding the video from its start."""
        return self._fitted(partial(find_frames, source, self.timeline, limits=self.limits), frames)

    def _fitted(self, find: Finder, frames: Sequence[int]) -> Iterator[Pixels]:
        numbers = self.timeline.on_show([self.target.times[frame] for frame in frames])
        with blaming_the_file("video"):
            yield from map(
                np.ascontiguousarray, fitted(find, numbers, self.target, self.orientation)
            )


def divide(
    source: Source, target: VideoTarget, limits: MediaLimits, workers: int
) -> Division | None:
    """None for an animation that FFmpeg does not play."""
    with blaming_the_file("video"):
        with open_picture(source, limits) as picture:
            if picture is not None and not is_for_ffmpeg(source, picture):
                return None
        timeline = timeline_of(source, limits, target.excerpt)
        check_reach(target, timeline.seconds)
        numbers = timeline.on_show(target.times)
        first = next(find_frames(source, timeline, numbers[:1], limits))
        with open_container(source) as container:
            indexed = is_indexed(container)
    # Some files tell how they are turned in their first frame alone.
    orientation, pixels = orientation_of(first), first.width * first.height
    starts, frames = stretches(timeline, numbers)
    per_packet = _PIXELS_AN_INDEX_ENTRY if indexed else _PIXELS_A_PACKET_READ
    start = _PIXELS_TO_OPEN + _FRAMES_TO_START * pixels + per_packet * len(timeline.times)
    count = min(int(frames.sum() * pixels / (LEAST_STARTS * start)), PARTS_A_WORKER * workers)
    count = count - count % workers or count
    cuts = [*starts[_even_cuts(frames, count)].tolist(), len(numbers)]
    parts = tuple(range(first, stop) for first, stop in pairwise(cuts))
    return Division(target, limits, timeline, orientation, parts)


def stretches(timeline: Timeline, numbers: Sequence[int]) -> tuple[Numbers, Numbers]:
    """Where in `numbers` decoding starts afresh, and the work from each such place, in frames."""
    entries = timeline.keyframes[[timeline.entry(number) for number in numbers]]
    needed_from = np.minimum.accumulate(entries[::-1])[::-1]
    decoded_to = np.maximum.accumulate(numbers) + 1
    skips = (needed_from[1:] > decoded_to[:-1]) & timeline.stamped
    starts = np.flatnonzero([True, *skips])
    stops = np.append(starts[1:], len(numbers))
    decoded = decoded_to[stops - 1] - needed_from[starts]
    return starts, decoded + _FRAMES_TO_SCALE * (stops - starts)


def _even_cuts(work: Numbers, count: int) -> NDArray[np.intp]:
    """The first stretch of each of at most `count` parts of about equal work."""
    middles = work.cumsum() - work / 2
    return np.unique((middles * count // work.sum()), return_index=True)[1]
