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

from omnipipe.families.conversation import Attachment, Decoding, Plan, Turn
from omnipipe.families.planner import Planner, attachments_of
from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, Probe
from omnipipe.pod import tasks, tracing
from omnipipe.preprocessor.answer import Vocabulary, Writer
from omnipipe.preprocessor.fetch.files import Allowance, Fetcher, File
from omnipipe.preprocessor.meters import Meters
from omnipipe.preprocessor.piece import Piece
from omnipipe.preprocessor.progress import Progress
from omnipipe.preprocessor.question import Mention, Question
from omnipipe.preprocessor.queue import Place
from omnipipe.preprocessor.routing.handover import Send, generating
from omnipipe.preprocessor.routing.router import Router
from omnipipe.preprocessor.strict import StrictCalls
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.reader import Reader
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Data, Offer
from omnipipe.protocol.prompt import Prompt
from omnipipe.protocol.settings import PreprocessorSettings

_FETCHES_AT_ONCE = 8

Files = Mapping[str, list[File]]
"""The files of each medium, by its place in the request."""


class Reply(Protocol):
    async def begin(self, prompt: Prompt, cached_tokens: int) -> None: ...

    async def add(self, piece: Piece) -> None:
        """The last piece, and no other, has a finish reason."""


@dataclass(frozen=True)
class Pipeline:
    settings: PreprocessorSettings
    fingerprint: str
    planner: Planner
    vocabulary: Vocabulary
    fetcher: Fetcher
    pool: Pool
    reader: Reader
    router: Router
    meters: Meters
    # Few threads, since tokenising takes a hundred times the text's size in memory.
    _planning: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2))

    async def answer(
        self, question: Question, place: Place, progress: Progress, reply: Reply
    ) -> None:
        with progress.stage("fetch"):
            files = await self._fetch(question, place)
        with progress.stage("probe"):
            turns = await self._probe(question, files)
        with progress.stage("plan"):
            plan = await self._plan(question, turns)
        offer = self._offer(question, plan, progress.request_id)
        decode = partial(self._decode, plan, files, progress)
        calls = StrictCalls(question.strict_tools)
        async with generating(self.router, offer, decode, progress) as generation:
            place.leave()
            await reply.begin(plan.prompt, generation.started.cached_tokens)
            writer = self._writer(question, plan)
            while True:
                piece = writer.write(await generation.next())
                progress.made(piece)
                calls.add(piece)
                if piece.finish_reason:
                    break
                await reply.add(piece)
        await calls.check(piece, self.pool)
        await reply.add(piece)

    async def _fetch(self, question: Question, place: Place) -> Files:
        allowance = Allowance(self.settings.media.limits)

        async def fetch(source: tuple[Mention, int]) -> File:
            mention, index = source
            with _blaming(mention.place_of(index)):
                file = await self.fetcher.fetch(mention.origins[index], place, allowance)
            self.meters.source_bytes.labels(mention.kind).inc(file.size)
            return file

        fetched = iter(await tasks.each(fetch, _sources(question), _FETCHES_AT_ONCE))
        return {m.place: [next(fetched) for _ in m.origins] for m in question.mentions}

    async def _probe(self, question: Question, files: Files) -> list[Turn]:
        async def probe(source: tuple[Mention, int]) -> Probe:
            mention, index = source
            kind = "image" if mention.as_frames else mention.kind
            with _blaming(mention.place_of(index)):
                return await self.reader.probe(files[mention.place][index], kind)

        sources = _sources(question)
        found = await tasks.each(probe, sources, self.reader.at_once)
        probes = dict(zip(sources, found, strict=True))

        def attach(mention: Mention) -> Attachment:
            probe, own = probes[mention, 0], files[mention.place]
            digest = own[0].digest
            if mention.as_frames:
                assert isinstance(probe, ImageProbe)
                probe = FramesProbe(probe.width, probe.height, len(own))
                digest = blake3(b"".join(file.digest for file in own)).digest()
            return Attachment(mention.place, digest, probe, question.options, mention.detail)

        return [
            Turn(
                message.role,
                tuple(part if isinstance(part, str) else attach(part) for part in message.parts),
                message.reasoning,
                message.calls,
            )
            for message in question.messages
        ]

    async def _plan(self, question: Question, turns: list[Turn]) -> Plan:
        attachments = attachments_of(turns)
        heard = sum(a.probe.seconds for a in attachments if isinstance(a.probe, AudioProbe))
        default = max(question.sampling.max_tokens, int(heard * question.tokens_a_second))
        lengths = question.max_tokens, default
        if question.verbatim:
            make = partial(self.planner.plan_verbatim, question.verbatim, attachments, *lengths)
        else:
            make = partial(self.planner.plan, turns, *lengths, question.framing)
        if question.mentions or not question.is_short:
            plan = await asyncio.get_running_loop().run_in_executor(self._planning, make)
        else:
            plan = make()
        for medium in plan.prompt.media:
            self.meters.media.labels(medium.kind).inc()
            self.meters.tokens.labels(medium.kind).inc(medium.rows)
        self.meters.tokens.labels("text").inc(plan.prompt.length - plan.prompt.rows)
        return plan

    def _offer(self, question: Question, plan: Plan, request_id: str) -> Offer:
        return Offer(
            request_id=request_id,
            fingerprint=self.fingerprint,
            token=self.settings.thinker_token,
            prompt=plan.prompt,
            sampling=replace(question.sampling, max_tokens=plan.max_tokens),
            traceparent=tracing.traceparent(),
            outputs=question.outputs,
        )

    def _writer(self, question: Question, plan: Plan) -> Writer:
        stop_ids = question.sampling.stop_token_ids
        continues = question.verbatim is not None
        writer = Writer(
            self.vocabulary, question.stop, stop_ids, question.wording, plan.opening, continues
        )
        writer.expect(question.outputs, plan.prompt.rows)
        return writer

    async def _decode(
        self, plan: Plan, files: Files, progress: Progress, keys: Iterable[bytes], send: Send
    ) -> None:
        async def decode(decoding: Decoding) -> None:
            medium, attachment = decoding.medium, decoding.attachment

            async def forward(chunk: bytes) -> None:
                await send(Data(medium.key, memoryview(chunk)))
                self.meters.wire_bytes.labels(medium.kind).inc(len(chunk))

            with _blaming(attachment.place):
                own = files[attachment.place]
                await self.reader.decode(own, attachment.probe, decoding.target, forward)

        by_key = {decoding.medium.key: decoding for decoding in reversed(plan.decodings)}
        with progress.stage("decode"):
            await tasks.each(decode, [by_key[key] for key in keys], self.reader.at_once)


def _sources(question: Question) -> list[tuple[Mention, int]]:
    return [(m, index) for m in question.mentions for index in range(len(m.origins))]


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise error.at(place) from None
