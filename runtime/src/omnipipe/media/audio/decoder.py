"""Sound: how long a track plays, and its samples as mono at a planned rate."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from math import inf
from operator import attrgetter, itemgetter
from typing import TypeVar

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream

from omnipipe.media.audio import landmarks
from omnipipe.media.audio.mixing import Block, Mixer, Samples
from omnipipe.media.audio.tracks import decoded, links, open_track
from omnipipe.media.ffmpeg.clock import TRIMMED, Clock
from omnipipe.media.ffmpeg.containers import Packet
from omnipipe.media.probes import AudioProbe, Source
from omnipipe.media.refusals import allowed_shortfall, check_duration, invalid
from omnipipe.media.targets import AudioTarget
from omnipipe.media.time_range import LEAD_IN, Landmark, Link
from omnipipe.media.video.timeline import ROUNDING
from omnipipe.protocol.settings import MediaLimits

T = TypeVar("T")

LIP_SYNC = 0.04
"""How far a video's sound may drift from its timestamps before it is put right, in seconds."""
PAUSE = 0.25
"""In a sound on its own, a shorter gap between timestamps is taken for jitter."""
RATES = range(1000, 3_072_001)
HEAD, TAIL = 128, 4
"""The packets at each end of a track that are kept to find what its decoder trims."""
READ_AHEAD_BYTES = 2**15
SAMPLES_AHEAD_BYTES = 2**21
BYTES_PER_BLOCK = 256
"""Besides its samples."""
BYTES_PER_PACKET = 100
"""In the container's index."""


class AudioScan:
    """Finds where a track begins and ends from all its packets, decoding only a few."""

    def __init__(self, track: AudioStream, limits: MediaLimits) -> None:
        self.packets = 0
        self.landmarks: list[Landmark] = []
        self._next_landmark = -inf
        self._track = track
        self._clock = Clock(track, limits)
        self._head: list[Packet] = []
        self._tail: deque[tuple[int, Packet]] = deque(maxlen=TAIL)

    def add(self, packet: Packet) -> None:
        if self.packets < HEAD:
            self._head.append(packet)
        if not packet.is_discard:
            if (time := self._clock.place(packet)) >= self._next_landmark:
                self._note(time, packet)
            self._tail.append((self.packets, packet))
        self.packets += 1

    def _note(self, time: float, packet: Packet) -> None:
        # After the clock has jumped, a timestamp no longer names one place in the file.
        if self._next_landmark > -inf and packet.pos and not self._clock.offset:
            self.landmarks.append(Landmark(time, packet.pos))
        self._next_landmark = time + landmarks.SPACING

    def span(self) -> tuple[float, float] | None:
        """Begin and end on the container's clock, less an encoder's delay and padding."""
        clock = self._clock
        if clock.start is None:
            return None
        first, last = self._outer_frames()
        begin, end = clock.start, clock.end
        if first and first.pts is not None:
            begin = first.pts * clock.tick
        if last and last.pts is not None and last.sample_rate:
            heard = last.pts * clock.tick + clock.offset + last.samples / last.sample_rate
            end = heard if abs(heard - end) < TRIMMED else end
        return begin, end

    def _outer_frames(self) -> tuple[av.AudioFrame | None, av.AudioFrame | None]:
        if (decoder := self._track.codec_context) is None:
            return None, None
        head: list[av.AudioFrame] = []
        used = 0
        while not head and used < len(self._head):
            head = decoded(decoder, self._head[used]) or []
            used += 1
        ending = [packet for number, packet in self._tail if number >= used]
        tail = [frame for packet in ending for frame in decoded(decoder, packet) or []]
        return (head[0] if head else None), ((head + tail)[-1] if head or tail else None)


def probe(source: Source, limits: MediaLimits) -> AudioProbe:
    seconds, count, index = 0.0, 0, b""
    for link in links(source):
        with open_track(source, link) as (track, stream):
            scan = AudioScan(track, limits)
            for packet in stream:
                scan.add(packet)
            begin, end = scan.span() or (0.0, 0.0)
        if end > begin:
            index += landmarks.packed(link, seconds, begin, scan.landmarks)
            seconds, count = round(seconds + end - begin, 9), max(count, scan.packets)
            check_duration(seconds, limits)
    if not seconds:
        raise invalid("the audio holds no samples")
    return AudioProbe(seconds, BYTES_PER_PACKET * count, index)


def decode(
    source: Source, target: AudioTarget, origin: float | None, limits: MediaLimits
) -> Iterator[Samples]:
    """Exactly `target.samples`, in blocks. `origin` is when a video's first frame is shown."""
    planned, excerpt = target.samples / target.rate, target.excerpt
    allowed = allowed_shortfall(planned)
    count = 0
    if excerpt:
        first = landmarks.first_second(excerpt.time_range)
        origin = excerpt.origin + first
        count = first * target.rate - round(excerpt.time_range.start * target.rate)
    playback = _Playback(source, target, limits)
    # The sound may go on past the plan, and damage there must not count.
    goes_on = target.with_video or excerpt is not None
    ahead = 0 if goes_on else SAMPLES_AHEAD_BYTES
    with closing(playback.blocks(origin)) as blocks:
        mono = _ahead(blocks, lambda block: _held(block[1]), ahead)
        for block in _ahead(resampled(mono, target.rate), _held, ahead // 2):
            if count < target.samples:
                yield block[max(0, -count) : target.samples - count]
            count += len(block)
            if count > target.samples and goes_on:
                break
            if count > target.samples + allowed * target.rate:
                raise invalid(
                    f"the audio plays for longer than the {planned:.1f} s that it declares"
                )
    count = max(count, 0)
    if not goes_on:
        check_duration(count / target.rate - ROUNDING, limits)
    if playback.lost > allowed or (playback.lost and not count):
        raise invalid(f"the audio is damaged: {playback.lost:.1f} s of it cannot be decoded")
    if not target.with_video and planned - count / target.rate > allowed:
        raise invalid(
            f"the audio ends at {count / target.rate:.1f} s of the {planned:.1f} s planned"
        )
    yield from _silence(target.samples - count)


class _Playback:
    """A sound's samples as they are heard: gaps in its timestamps become silence."""

    def __init__(self, source: Source, target: AudioTarget, limits: MediaLimits) -> None:
        self.lost = 0.0
        """The seconds of packets that could not be decoded."""
        self._source = source
        self._in_video = target.with_video
        self._excerpt = target.excerpt
        self._limits = limits

    def blocks(self, origin: float | None) -> Generator[Block]:
        """From `origin` on the first link's clock, or else from its first sample."""
        excerpt = self._excerpt
        landmark = excerpt.landmark if excerpt else None
        for link in self._links():
            with open_track(self._source, link, landmark) as (track, stream):
                clock = Clock(track, self._limits)
                frames = self._frames(track, stream, clock, origin if excerpt else None)
                yield from self._placed(frames, clock, origin)
            origin = landmark = None

    def _links(self) -> Iterable[Link | None]:
        if self._excerpt and (first := self._excerpt.link):
            return chain([first], links(self._source, first[1]))
        return [None] if self._in_video else links(self._source)

    def _placed(
        self, frames: Iterable[av.AudioFrame], clock: Clock, origin: float | None
    ) -> Iterator[Block]:
        mixer, in_video, longest = Mixer(), self._in_video, self._limits.max_source_duration
        played, leeway = 0.0, 0.0
        for frame in frames:
            rate, stamp = frame.sample_rate, frame.pts
            if rate not in RATES:
                raise invalid(f"the audio declares {rate} samples a second")
            if stamp is not None:
                time = stamp * clock.tick + clock.offset
                origin = time - played if origin is None else origin
                gap = time - origin - played
                if gap > leeway or ((in_video or played <= 0) and gap < -leeway):
                    check_duration(played + gap - TRIMMED, self._limits)
                    yield from mixer.drain()
                    yield from ((rate, block) for block in _silence(round(gap * rate)))
                    mixer.drop(round(-gap * rate))
                    played += gap
            leeway = LIP_SYNC if in_video else PAUSE
            played += frame.samples / rate
            if played > longest:
                check_duration(played - TRIMMED, self._limits)
            yield from mixer.add(frame)
        yield from mixer.drain()

    def _frames(
        self, track: AudioStream, stream: Iterable[Packet], clock: Clock, start: float | None
    ) -> Iterator[av.AudioFrame]:
        """Packets that end well before `start` are passed over."""
        decoder, needed = track.codec_context, -inf if start is None else start - LEAD_IN / 2
        for packet in _ahead(stream, attrgetter("size"), READ_AHEAD_BYTES):
            if not packet.is_discard:
                clock.place(packet)
                if clock.end < needed and packet.pts is not None:
                    continue
            if (frames := decoded(decoder, packet)) is not None:
                yield from frames
            elif clock.end > needed + LEAD_IN:
                self.lost += clock.step
        yield from decoded(decoder, None) or []


def _ahead(stream: Iterable[T], bytes_of: Callable[[T], int], enough: int) -> Iterator[T]:
    """A stage and the next each run quicker when they take turns less often."""
    ahead, size = [], 0
    for item in stream:
        ahead.append(item)
        if (size := size + bytes_of(item)) >= enough:
            yield from ahead
            ahead, size = [], 0
    yield from ahead


def _held(block: Samples) -> int:
    return block.nbytes + BYTES_PER_BLOCK


def resampled(blocks: Iterable[Block], rate: int) -> Iterator[Samples]:
    for source_rate, run in groupby(blocks, itemgetter(0)):
        if source_rate == rate:
            yield from (block for _, block in run)
            continue
        resampler = soxr.ResampleStream(source_rate, rate, 1, "float32", "HQ")
        yield from (resampler.resample_chunk(block) for _, block in run)
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _silence(count: int) -> Iterator[Samples]:
    for done in range(0, count, 4096):
        yield np.zeros(min(4096, count - done), np.float32)
