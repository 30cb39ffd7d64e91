"""One request's media on their way through the fetch, probe and decode stages."""

from collections.abc import Iterator
from dataclasses import replace

from blake3 import blake3

from omnipipe.media.audio.landmarks import excerpt_of
from omnipipe.media.audio.mixing import Samples
from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, PdfProbe, Probe, VideoProbe
from omnipipe.media.reading import SourceProbe
from omnipipe.media.targets import FramesTarget
from omnipipe.media.time_range import ALL, TimeRange
from omnipipe.pod import tasks
from omnipipe.preprocessor.admission.queue import QueueSlot, Stored
from omnipipe.preprocessor.fetch.files import Fetcher, File, WholeFile
from omnipipe.preprocessor.request import MediaRef, Request, RequestMessage
from omnipipe.preprocessor.routing.supply import MediumJobs
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.media_reader import DecodeJob, MediaReader
from omnipipe.prompt.conversation import Attachment, Decoding, Plan, Turn
from omnipipe.protocol.errors import blaming, over_limit

_FETCHES_AT_ONCE = 8

_Source = tuple[MediaRef, int]
"""One file of a medium. A video given as frames has several."""


class RequestMedia:
    def __init__(
        self, request: Request, fetcher: Fetcher, reader: MediaReader, stats: Stats
    ) -> None:
        self._request = request
        self._fetcher = fetcher
        self._reader = reader
        self._stats = stats
        self._refs = {ref.place: ref for ref in request.media_refs}
        self._sources = [(ref, at) for ref in request.media_refs for at in range(len(ref.origins))]
        self._files: dict[_Source, File] = {}
        self._probes: dict[_Source, SourceProbe] = {}
        for ref in request.media_refs:
            if ref.probe and isinstance(held := ref.origins[0], Stored):
                self._files[ref, 0] = WholeFile(held.digest, held.size, held)
                self._probes[ref, 0] = ref.probe
        self._new = [source for source in self._sources if source not in self._probes]

    async def fetch(self, slot: QueueSlot) -> None:
        allowance = self._fetcher.allowance()

        async def fetch(source: _Source) -> None:
            ref, index = source
            # A sound is scanned whole for any part of it, and a frame has no parts.
            part = ALL if ref.kind == "audio" or ref.as_frames else ref.time_range
            with blaming(ref.place_of(index)):
                file = await self._fetcher.fetch(ref.origins[index], slot, allowance, part)
            self._files[source] = file
            if ref.kind:
                self._stats.source_bytes.labels(ref.kind).inc(file.size)

        await tasks.each(fetch, self._new, _FETCHES_AT_ONCE)

    async def probe(self) -> list[Turn]:
        """The request's messages, with what each medium holds. A PDF becomes its pages."""
        await tasks.each(self._probe, self._new, self._reader.at_once)
        self._check_pages()
        return [
            Turn(message.role, tuple(self._parts(message)), message.reasoning, message.calls)
            for message in self._request.messages
        ]

    def excerpt(self, attachment: Attachment, time_range: TimeRange) -> Attachment:
        """A part of a sound, which can be planned in its place. Times count from its own start."""
        assert isinstance(attachment.probe, AudioProbe)
        with blaming(attachment.place):
            return replace(attachment, probe=excerpt_of(attachment.probe, time_range))

    async def loudness(self, attachment: Attachment, time_range: TimeRange = ALL) -> Samples:
        """The RMS of each `media.audio.loudness.STEP` of a part of a sound."""
        probe = self.excerpt(attachment, time_range).probe
        assert isinstance(probe, AudioProbe)
        with blaming(attachment.place):
            return await self._reader.loudness(self._files[self._refs[attachment.place], 0], probe)

    async def thumbnails(self, decoding: Decoding) -> list[bytes]:
        """One for each of a medium's frames or tiles; none for a sound."""
        jobs = () if decoding.medium.kind == "audio" else self._jobs(decoding).jobs
        with blaming(decoding.attachment.place):
            return [each for job in jobs for each in await self._reader.thumbnails(job)]

    def decode_jobs(self, plan: Plan) -> dict[bytes, MediumJobs]:
        """How to decode each of the plan's media, by its key. Nothing is decoded yet."""
        return {each.medium.key: self._jobs(each) for each in reversed(plan.decodings)}

    async def _probe(self, source: _Source) -> None:
        (ref, index), file = source, self._files[source]
        with blaming(ref.place_of(index)):
            if ref.as_frames:
                self._probes[source] = await self._reader.probe(file, "image")
                return
            kind = ref.kind or await self._reader.kind_of(file)
            if not ref.kind:
                label = kind if kind in ("video", "audio") else "image"
                self._stats.source_bytes.labels(label).inc(file.size)
            self._probes[source] = await self._reader.probe(file, kind, ref.time_range)

    def _check_pages(self) -> None:
        count, limit = 0, self._reader.limits.max_media
        for source in self._sources:
            probe = self._probes[source]
            count += len(probe.pages) if isinstance(probe, PdfProbe) else 1
            if count > limit:
                found = f"counting each page of a PDF, this brings the request to {count} media"
                raise over_limit(found, str(limit), "max_media").at(source[0].place)

    def _parts(self, message: RequestMessage) -> Iterator[str | Attachment]:
        for part in message.parts:
            if isinstance(part, str):
                yield part
                continue
            options = part.options or self._request.options
            for digest, probe in self._contents(part):
                yield Attachment(part.place, digest, probe, options, part.detail)

    def _contents(self, ref: MediaRef) -> Iterator[tuple[bytes, Probe]]:
        probe, digest = self._probes[ref, 0], self._files[ref, 0].digest
        if isinstance(probe, PdfProbe):
            for number, page in enumerate(probe.pages):
                yield blake3(digest + number.to_bytes(4)).digest(), page
        elif ref.as_frames:
            assert isinstance(probe, ImageProbe)
            frames = [self._files[ref, index].digest for index in range(len(ref.origins))]
            listed = FramesProbe(probe.width, probe.height, len(frames), ref.time_range)
            yield blake3(b"".join(frames)).digest(), listed
        else:
            yield digest, probe

    def _jobs(self, decoding: Decoding) -> MediumJobs:
        probe, target = decoding.attachment.probe, decoding.target
        ref = self._refs[decoding.attachment.place]
        if isinstance(target, FramesTarget):
            jobs = [self._frame_job((ref, index), target) for index in target.indices]
        else:
            jobs = [self._reader.decode_job(self._files[ref, 0], probe, target)]
        seconds = probe.seconds if isinstance(probe, VideoProbe | AudioProbe) else 0.0
        return MediumJobs(decoding.medium.kind, ref.place, jobs, seconds)

    def _frame_job(self, source: _Source, target: FramesTarget) -> DecodeJob:
        probe = self._probes[source]
        assert isinstance(probe, ImageProbe)
        return self._reader.decode_job(self._files[source], probe, target.frame)
