"""One request's media on their way through the fetch, probe and decode stages."""

from blake3 import blake3

from omnipipe.media.probes import FramesProbe, ImageProbe, Probe
from omnipipe.media.targets import FramesTarget
from omnipipe.pod import tasks
from omnipipe.preprocessor.admission.queue import QueueSlot
from omnipipe.preprocessor.fetch.files import Fetcher, File
from omnipipe.preprocessor.request import MediaRef, Request
from omnipipe.preprocessor.routing.supply import MediumJobs
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.media_reader import MediaReader
from omnipipe.prompt.conversation import Attachment, Decoding, Plan, Turn
from omnipipe.protocol.errors import blaming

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
        self._probes: dict[_Source, Probe] = {}

    async def fetch(self, slot: QueueSlot) -> None:
        allowance = self._fetcher.allowance()

        async def fetch(source: _Source) -> None:
            ref, index = source
            with blaming(ref.place_of(index)):
                self._files[source] = await self._fetcher.fetch(ref.origins[index], slot, allowance)
            self._stats.source_bytes.labels(ref.kind).inc(self._files[source].size)

        await tasks.each(fetch, self._sources, _FETCHES_AT_ONCE)

    async def probe(self) -> list[Turn]:
        """The request's messages, with what each medium holds."""

        async def probe(source: _Source) -> None:
            ref, index = source
            kind = "image" if ref.as_frames else ref.kind
            with blaming(ref.place_of(index)):
                self._probes[source] = await self._reader.probe(self._files[source], kind)

        await tasks.each(probe, self._sources, self._reader.at_once)
        return [
            Turn(
                message.role,
                tuple(p if isinstance(p, str) else self._attachment(p) for p in message.parts),
                message.reasoning,
                message.calls,
            )
            for message in self._request.messages
        ]

    def decode_jobs(self, plan: Plan) -> dict[bytes, MediumJobs]:
        """How to decode each of the plan's media, by its key. Nothing is decoded yet."""
        return {each.medium.key: self._jobs(each) for each in reversed(plan.decodings)}

    def _attachment(self, ref: MediaRef) -> Attachment:
        probe, digest = self._probes[ref, 0], self._files[ref, 0].digest
        if ref.as_frames:
            assert isinstance(probe, ImageProbe)
            frames = [self._files[ref, index].digest for index in range(len(ref.origins))]
            probe = FramesProbe(probe.width, probe.height, len(frames))
            digest = blake3(b"".join(frames)).digest()
        return Attachment(ref.place, digest, probe, self._request.options, ref.detail)

    def _jobs(self, decoding: Decoding) -> MediumJobs:
        ref, whole = self._refs[decoding.attachment.place], decoding.target
        indices, target = (
            (whole.indices, whole.frame) if isinstance(whole, FramesTarget) else ((0,), whole)
        )
        jobs = [
            self._reader.decode_job(self._files[ref, index], self._probes[ref, index], target)
            for index in indices
        ]
        return MediumJobs(decoding.medium.kind, ref.place, jobs)
