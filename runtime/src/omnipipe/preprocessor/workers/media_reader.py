"""The probe and decode stages: what `media` does, in workers, with probes remembered by hash."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from omnipipe.media import reading
from omnipipe.media.audio.landmarks import excerpt_of
from omnipipe.media.audio.mixing import Samples
from omnipipe.media.cost import FIXED, peak_memory
from omnipipe.media.probes import AudioProbe, ImageProbe, Probe, Source, VideoProbe
from omnipipe.media.reading import Content, SourceProbe
from omnipipe.media.sources import MissingBytesError
from omnipipe.media.targets import AudioTarget, ImageTarget, Target, VideoTarget
from omnipipe.media.thumbnails import thumbnails
from omnipipe.media.time_range import ALL, TimeRange
from omnipipe.media.video import parts
from omnipipe.pod.lru import LRUCache
from omnipipe.preprocessor.fetch.files import File, expecting_more
from omnipipe.preprocessor.fetch.ranges import RangedFile
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.pool import Clock, Pool
from omnipipe.preprocessor.workers.scheduler import Cost
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB

T = TypeVar("T")
_Key = tuple[bytes, Content, TimeRange]

_REMEMBERED_PROBES = 65_536
_PROBE_MEMORY = 32 * MiB
_DIVISIBLE_SECONDS = 0.25
_DIVISIBLE_FRAMES = 1_000_000
"""A divided video's timeline passes through this process, at 16 bytes a frame."""

# Rough speeds of one core. They only tell brief jobs from long ones and weigh the backlog.
_SCANNED_BYTES_A_SECOND = 100e6
_IMAGE_PIXELS_A_SECOND = 100e6
_VIDEO_PIXELS_A_SECOND = 400e6
_SOUND_SECONDS_A_SECOND = 300


@dataclass(frozen=True)
class DecodeJob:
    file: File
    decode: Callable[[Source], Iterator[NDArray[Any]]]
    """Runs in a worker."""
    cost: Cost
    divide: Callable[..., parts.Division | None] | None = None
    """For a video that may be worth several workers. It takes the source, and `workers`."""


class MediaReader:
    def __init__(self, pool: Pool, limits: MediaLimits, stats: Stats) -> None:
        self._pool = pool
        self.limits = limits
        self._lookups = stats.probe_cache
        self._kinds: LRUCache[bytes, Content] = LRUCache(_REMEMBERED_PROBES)
        self._probes: LRUCache[_Key, SourceProbe] = LRUCache(_REMEMBERED_PROBES)
        self._probing = WeakValueDictionary[_Key, asyncio.Lock]()
        self.at_once = pool.capacity.processes
        """More jobs than this from one request would only keep other requests waiting."""

    async def kind_of(self, file: File) -> Content:
        if (kind := self._kinds.get(file.digest)) is None:
            kind = await self._run_within(reading.kind_within, file, inf, self._pool.clock())
            self._kinds.put(file.digest, kind)
        return kind

    async def probe(self, file: File, kind: Content, time_range: TimeRange = ALL) -> SourceProbe:
        if kind == "audio" and time_range != ALL:  # one probe serves all the parts of a sound
            whole = await self.probe(file, kind)
            assert isinstance(whole, AudioProbe)
            return excerpt_of(whole, time_range)
        key = file.digest, kind, time_range
        async with self._probing.setdefault(key, asyncio.Lock()):
            probe = self._probes.get(key)
            self._lookups.labels("hit" if probe else "miss").inc()
            if probe is None:
                call = partial(
                    reading.probe_within, kind=kind, limits=self.limits, time_range=time_range
                )
                clock = self._pool.clock()
                probe = await self._run_within(call, file, _SCANNED_BYTES_A_SECOND, clock)
                if isinstance(file, RangedFile) and isinstance(probe, VideoProbe):
                    await self._fetch_sound(file, probe, clock)
                self._probes.put(key, probe)
            return probe

    async def loudness(self, file: File, probe: AudioProbe) -> Samples:
        call = partial(reading.loudness, probe=probe, limits=self.limits)
        cost = Cost(probe.seconds / _SOUND_SECONDS_A_SECOND, FIXED + probe.decoder_bytes)
        return await self._run(call, file, cost)

    async def thumbnails(self, job: DecodeJob) -> list[bytes]:
        return await self._run(partial(thumbnails, job.decode), job.file, job.cost)

    def decode_job(
        self, file: File, probe: Probe, target: ImageTarget | VideoTarget | AudioTarget
    ) -> DecodeJob:
        page = probe.page if isinstance(probe, ImageProbe) else None
        decode = partial(reading.decode, target=target, limits=self.limits, page=page)
        cost = Cost(_seconds(probe, target), peak_memory(probe, target))
        if (
            isinstance(target, VideoTarget)
            and isinstance(probe, VideoProbe)
            and cost.seconds >= _DIVISIBLE_SECONDS
            and probe.frames <= _DIVISIBLE_FRAMES
        ):
            divide = partial(parts.divide, target=target, limits=self.limits)
            return DecodeJob(file, decode, cost, divide)
        return DecodeJob(file, decode, cost)

    async def _run_within(
        self,
        call: Callable[[int, Source], T | int],
        file: File,
        bytes_a_second: float,
        clock: Clock,
    ) -> T:
        """A worker may answer with the memory that it needs, and is then asked again with that."""
        answer: T | int = _PROBE_MEMORY
        while isinstance(answer, int):
            cost = Cost(file.bytes_to_read / bytes_a_second, answer)
            answer = await self._run(partial(call, answer), file, cost, clock)
        return answer

    async def _fetch_sound(self, file: RangedFile, probe: VideoProbe, clock: Clock) -> None:
        """Now, so that no thinker is kept waiting when a decoder finds it missing."""
        if probe.has_audio:
            cost = Cost(probe.audio_seconds / _SOUND_SECONDS_A_SECOND, FIXED + probe.decoder_bytes)
            call = partial(reading.read_through_sound, probe=probe, limits=self.limits)
            await self._run(call, file, cost, clock)

    async def _run(
        self, call: Callable[[Source], T], file: File, cost: Cost, clock: Clock | None = None
    ) -> T:
        """A job that lacks a piece of its file starts again, with the time that it has left."""
        clock = clock or self._pool.clock()
        while True:
            with suppress(MissingBytesError), expecting_more(file):
                return await self._pool.run(partial(call, await file.source()), cost, clock)


def _seconds(probe: Probe, target: Target) -> float:
    if isinstance(target, AudioTarget):
        return target.samples / target.rate / _SOUND_SECONDS_A_SECOND
    assert not isinstance(probe, AudioProbe)
    count, height, width, _ = target.shape
    made = count * height * width / _IMAGE_PIXELS_A_SECOND
    if isinstance(probe, VideoProbe):
        return made + probe.frames * probe.width * probe.height / _VIDEO_PIXELS_A_SECOND
    assert isinstance(probe, ImageProbe)
    return made + probe.width * probe.height / _IMAGE_PIXELS_A_SECOND
