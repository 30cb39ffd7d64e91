"""Sound: how long a track plays, and its samples as mono at a planned rate."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import TypeVar

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream
from av.container import InputContainer

from omnipipe.media.audio.mixing import Block, Mixer, Samples
from omnipipe.media.ffmpeg.clock import TRIMMED, Clock
from omnipipe.media.ffmpeg.containers import Packet, audio_track, open_container, packets
from omnipipe.media.probes import AudioProbe, Source
from omnipipe.media.refusals import allowed_shortfall, check_duration, invalid
from omnipipe.media.targets import AudioTarget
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
        self._track = track
        self._clock = Clock(track, limits)
        self._head: list[Packet] = []
        self._tail: deque[tuple[int, Packet]] = deque(maxlen=TAIL)

    def add(self, packet: Packet) -> None:
        if self.packets < HEAD:
            self._head.append(packet)
        if not packet.is_discard:
            self._clock.place(packet)
            self._tail.append((self.packets, packet))
        self.packets += 1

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
        if self._track.codec_context is None:
            return None, None
        head: list[av.AudioFrame] = []
        used = 0
        while not head and used < len(self._head):
            head = _frames(self._track, self._head[used]) or []
            used += 1
        ending = [packet for number, packet in self._tail if number >= used]
        tail = [frame for packet in ending for frame in _frames(self._track, packet) or []]
        return (head[0] if head else None), ((head + tail)[-1] if head or tail else None)


def probe(source: Source, limits: MediaLimits) -> AudioProbe:
    with open_container(source) as container:
        track = _playable_track(container)
        scan = AudioScan(track, limits)
        for packet in packets(container, track):
            scan.add(packet)
        begin, end = scan.span() or (0.0, 0.0)
    if end <= begin:
        raise invalid("the audio holds no samples")
    seconds = round(end - begin, 9)
    check_duration(seconds, limits)
    return AudioProbe(seconds, BYTES_PER_PACKET * scan.packets)


def decode(
    source: Source, target: AudioTarget, origin: float | None, limits: MediaLimits
) -> Iterator[Samples]:
    """Exactly `target.samples`, in blocks. `origin` is when a video's first frame is shown."""
    planned = target.samples / target.rate
    allowed = allowed_shortfall(planned)
    count = 0
    with open_container(source) as container:
        playback = _Playback(_playable_track(container), origin, limits)
        # A video's sound may go on past the plan, and damage there must not count.
        ahead = 0 if target.with_video else SAMPLES_AHEAD_BYTES
        decoded = _ahead(playback.blocks(container), lambda block: _held(block[1]), ahead)
        for block in _ahead(resampled(decoded, target.rate), _held, ahead // 2):
            if count < target.samples:
                yield block[: target.samples - count]
            count += len(block)
            if count > target.samples and target.with_video:
                break
            if count > target.samples + allowed * target.rate:
                raise invalid(
                    f"the audio plays for longer than the {planned:.1f} s that it declares"
                )
    if not target.with_video:
        check_duration(count / target.rate - ROUNDING, limits)
    if playback.lost > allowed or (playback.lost and not count):
        raise invalid(f"the audio is damaged: {playback.lost:.1f} s of it cannot be decoded")
    if not target.with_video and planned - count / target.rate > allowed:
        raise invalid(
            f"the audio ends at {count / target.rate:.1f} s of the {planned:.1f} s planned"
        )
    yield from _silence(target.samples - count)


class _Playback:
    """A track's samples as they are heard: gaps in its timestamps become silence."""

    def __init__(self, track: AudioStream, origin: float | None, limits: MediaLimits) -> None:
        self.lost = 0.0
        """The seconds of packets that could not be decoded."""
        self._track = track
        self._origin = origin
        self._limits = limits
        self._clock = Clock(track, limits)

    def blocks(self, container: InputContainer) -> Iterator[Block]:
        clock, mixer = self._clock, Mixer()
        in_video, longest = self._origin is not None, self._limits.max_source_duration
        origin, played, leeway = self._origin, 0.0, 0.0
        for frame in self._decoded(container):
            rate, stamp = frame.sample_rate, frame.pts
            if rate not in RATES:
                raise invalid(f"the audio declares {rate} samples a second")
            if stamp is not None:
                time = stamp * clock.tick + clock.offset
                origin = time - played if origin is None else origin
                gap = time - origin - played
                if gap > leeway or (in_video and gap < -leeway):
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

    def _decoded(self, container: InputContainer) -> Iterator[av.AudioFrame]:
        for packet in _ahead(packets(container, self._track), attrgetter("size"), READ_AHEAD_BYTES):
            if not packet.is_discard:
                self._clock.place(packet)
            if (frames := _frames(self._track, packet)) is None:
                self.lost += self._clock.step
            else:
                yield from frames
        yield from _frames(self._track, None) or []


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


def _playable_track(container: InputContainer) -> AudioStream:
    track = audio_track(container)
    if track is None:
        raise invalid("the file has no audio track")
    if track.codec_context is None:
        raise invalid("the audio's codec is not supported; AAC, MP3, Opus, FLAC and PCM are")
    return track


def _frames(track: AudioStream, packet: Packet | None) -> list[av.AudioFrame] | None:
    """None for a damaged packet."""
    decoder = track.codec_context
    if not decoder.is_open:
        decoder.thread_count = 1
    try:
        return decoder.decode(packet)
    except av.FFmpegError:
        return None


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
