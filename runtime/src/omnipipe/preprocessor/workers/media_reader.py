"""The probe and decode stages: what `media` does, in workers, with probes remembered by hash."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from omnipipe.media import reading
from omnipipe.media.cost import peak_memory
from omnipipe.media.probes import AudioProbe, ImageProbe, Probe, Source, VideoProbe
from omnipipe.media.targets import AudioTarget, ImageTarget, Target, VideoTarget
from omnipipe.pod.lru import LRUCache
from omnipipe.preprocessor.fetch.files import File
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB

_REMEMBERED_PROBES = 65_536
_PROBE_MEMORY = 32 * MiB

# Rough speeds of one core. They only tell brief jobs from long ones and weigh the backlog.
_SCANNED_BYTES_A_SECOND = 100e6
_IMAGE_PIXELS_A_SECOND = 100e6
_VIDEO_PIXELS_A_SECOND = 400e6
_SOUND_SECONDS_A_SECOND = 300


@dataclass(frozen=True)
class DecodeJob:
    file: File
    decode: Callable[[Source], Iterator[object]]
    """Runs in a worker, and yields arrays."""
    cost: Cost


class MediaReader:
    def __init__(self, pool: Pool, limits: MediaLimits, stats: Stats) -> None:
        self._pool = pool
        self._limits = limits
        self._lookups = stats.probe_cache
        self._probes: LRUCache[tuple[bytes, Kind], Probe] = LRUCache(_REMEMBERED_PROBES)
        self._probing = WeakValueDictionary[tuple[bytes, Kind], asyncio.Lock]()
        self.at_once = pool.capacity.processes
        """More jobs than this from one request would only keep other requests waiting."""

    async def probe(self, file: File, kind: Kind) -> Probe:
        key = file.digest, kind
        async with self._probing.setdefault(key, asyncio.Lock()):
            probe = self._probes.get(key)
            self._lookups.labels("hit" if probe else "miss").inc()
            if probe is None:
                probe = await self._probe_anew(file, kind)
                self._probes.put(key, probe)
            return probe

    async def _probe_anew(self, file: File, kind: Kind) -> Probe:
        source, seconds = await file.source(), file.size / _SCANNED_BYTES_A_SECOND
        probe: Probe | int = _PROBE_MEMORY
        while isinstance(probe, int):  # a worker may answer with the memory that it needs
            call = partial(reading.probe_within, probe, source, kind, self._limits)
            probe = await self._pool.run(call, Cost(seconds, probe))
        return probe

    def decode_job(
        self, file: File, probe: Probe, target: ImageTarget | VideoTarget | AudioTarget
    ) -> DecodeJob:
        decode = partial(reading.decode, target=target, limits=self._limits)
        return DecodeJob(file, decode, Cost(_seconds(probe, target), peak_memory(probe, target)))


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
