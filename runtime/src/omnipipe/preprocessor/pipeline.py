"""The request path."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from blake3 import blake3
from msgspec.structs import replace

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, Probe
from omnipipe.pod import tasks, tracing
from omnipipe.preprocessor.admission.queue import QueueSlot
from omnipipe.preprocessor.fetch.files import Allowance, Fetcher, File
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import Detokenizer, TokenBytes
from omnipipe.preprocessor.output.strict_tools import StrictCalls
from omnipipe.preprocessor.request import MediaRef, Request
from omnipipe.preprocessor.routing.generation import Send, generating
from omnipipe.preprocessor.routing.router import Router
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.preprocessor.workers.media_reader import MediaReader
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.prompt.conversation import Attachment, Decoding, Plan, Turn
from omnipipe.prompt.planner import Planner, attachments_of
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Data, Offer
from omnipipe.protocol.prompt import Prompt
from omnipipe.protocol.settings import PreprocessorSettings

_FETCHES_AT_ONCE = 8

Files = Mapping[str, list[File]]
"""The files of each medium, by its place in the request."""


class DeltaSink(Protocol):
    async def begin(self, prompt: Prompt, cached_tokens: int) -> None: ...

    async def add(self, delta: Delta) -> None:
        """The last piece, and no other, has a finish reason."""


@dataclass(frozen=True)
class Pipeline:
    settings: PreprocessorSettings
    fingerprint: str
    planner: Planner
    vocabulary: TokenBytes
    fetcher: Fetcher
    pool: Pool
    reader: MediaReader
    router: Router
    stats: Stats
    # Few threads, since tokenising takes a hundred times the text's size in memory.
    _planning: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2))

    async def answer(
        self, question: Request, place: QueueSlot, tracker: RequestTracker, reply: DeltaSink
    ) -> None:
        with tracker.stage("fetch"):
            files = await self._fetch(question, place)
        with tracker.stage("probe"):
            turns = await self._probe(question, files)
        with tracker.stage("plan"):
            plan = await self._plan(question, turns)
        offer = self._offer(question, plan, tracker.request_id)
        decode = partial(self._decode, plan, files, tracker)
        calls = StrictCalls(question.strict_tools)
        async with generating(self.router, offer, decode, tracker) as generation:
            place.leave()
            await reply.begin(plan.prompt, generation.started.cached_tokens)
            writer = self._writer(question, plan)
            while True:
                delta = writer.write(await generation.next())
                tracker.made(delta)
                calls.add(delta)
                if delta.finish_reason:
                    break
                await reply.add(delta)
        await calls.check(delta, self.pool)
        await reply.add(delta)

    async def _fetch(self, question: Request, place: QueueSlot) -> Files:
        allowance = Allowance(self.settings.media.limits)

        async def fetch(source: tuple[MediaRef, int]) -> File:
            media_ref, index = source
            with _blaming(media_ref.place_of(index)):
                file = await self.fetcher.fetch(media_ref.origins[index], place, allowance)
            self.stats.source_bytes.labels(media_ref.kind).inc(file.size)
            return file

        fetched = iter(await tasks.each(fetch, _sources(question), _FETCHES_AT_ONCE))
        return {m.place: [next(fetched) for _ in m.origins] for m in question.media_refs}

    async def _probe(self, question: Request, files: Files) -> list[Turn]:
        async def probe(source: tuple[MediaRef, int]) -> Probe:
            media_ref, index = source
            kind = "image" if media_ref.as_frames else media_ref.kind
            with _blaming(media_ref.place_of(index)):
                return await self.reader.probe(files[media_ref.place][index], kind)

        sources = _sources(question)
        found = await tasks.each(probe, sources, self.reader.at_once)
        probes = dict(zip(sources, found, strict=True))

        def attach(media_ref: MediaRef) -> Attachment:
            probe, own = probes[media_ref, 0], files[media_ref.place]
            digest = own[0].digest
            if media_ref.as_frames:
                assert isinstance(probe, ImageProbe)
                probe = FramesProbe(probe.width, probe.height, len(own))
                digest = blake3(b"".join(file.digest for file in own)).digest()
            return Attachment(media_ref.place, digest, probe, question.options, media_ref.detail)

        return [
            Turn(
                message.role,
                tuple(part if isinstance(part, str) else attach(part) for part in message.parts),
                message.reasoning,
                message.calls,
            )
            for message in question.messages
        ]

    async def _plan(self, question: Request, turns: list[Turn]) -> Plan:
        attachments = attachments_of(turns)
        heard = sum(a.probe.seconds for a in attachments if isinstance(a.probe, AudioProbe))
        default = max(question.sampling.max_tokens, int(heard * question.tokens_a_second))
        lengths = question.max_tokens, default
        if question.raw_prompt:
            make = partial(self.planner.plan_raw, question.raw_prompt, attachments, *lengths)
        else:
            make = partial(self.planner.plan, turns, *lengths, question.framing)
        if question.media_refs or not question.is_short:
            plan = await asyncio.get_running_loop().run_in_executor(self._planning, make)
        else:
            plan = make()
        for medium in plan.prompt.media:
            self.stats.media.labels(medium.kind).inc()
            self.stats.tokens.labels(medium.kind).inc(medium.num_embeddings)
        self.stats.tokens.labels("text").inc(plan.prompt.length - plan.prompt.num_embeddings)
        return plan

    def _offer(self, question: Request, plan: Plan, request_id: str) -> Offer:
        return Offer(
            request_id=request_id,
            fingerprint=self.fingerprint,
            token=self.settings.thinker_token,
            prompt=plan.prompt,
            sampling=replace(question.sampling, max_tokens=plan.max_tokens),
            traceparent=tracing.traceparent(),
            outputs=question.outputs,
        )

    def _writer(self, question: Request, plan: Plan) -> Detokenizer:
        stop_ids = question.sampling.stop_token_ids
        continues = question.raw_prompt is not None
        writer = Detokenizer(
            self.vocabulary, question.stop, stop_ids, question.wording, plan.opening, continues
        )
        writer.expect(question.outputs, plan.prompt.num_embeddings)
        return writer

    async def _decode(
        self, plan: Plan, files: Files, tracker: RequestTracker, keys: Iterable[bytes], send: Send
    ) -> None:
        async def decode(decoding: Decoding) -> None:
            medium, attachment = decoding.medium, decoding.attachment

            async def forward(chunk: bytes) -> None:
                await send(Data(medium.key, memoryview(chunk)))
                self.stats.wire_bytes.labels(medium.kind).inc(len(chunk))

            with _blaming(attachment.place):
                own = files[attachment.place]
                await self.reader.decode(own, attachment.probe, decoding.target, forward)

        by_key = {decoding.medium.key: decoding for decoding in reversed(plan.decodings)}
        with tracker.stage("decode"):
            await tasks.each(decode, [by_key[key] for key in keys], self.reader.at_once)


def _sources(question: Request) -> list[tuple[MediaRef, int]]:
    return [(m, index) for m in question.media_refs for index in range(len(m.origins))]


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise error.at(place) from None
