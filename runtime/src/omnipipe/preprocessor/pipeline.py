"""The request path."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from omnipipe.media.probes import AudioProbe
from omnipipe.pod import tracing
from omnipipe.preprocessor.admission.queue import QueueSlot
from omnipipe.preprocessor.fetch.files import Fetcher
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import Detokenizer, TokenBytes
from omnipipe.preprocessor.output.strict_tools import StrictCalls
from omnipipe.preprocessor.request import Request
from omnipipe.preprocessor.request_media import RequestMedia
from omnipipe.preprocessor.routing.generation import generating
from omnipipe.preprocessor.routing.router import Router
from omnipipe.preprocessor.routing.supply import Supply
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.preprocessor.workers.media_reader import MediaReader
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.prompt.conversation import Plan, Turn
from omnipipe.prompt.planner import Planner, attachments_of
from omnipipe.protocol.exchange import Offer
from omnipipe.protocol.prompt import Prompt
from omnipipe.protocol.settings import PreprocessorSettings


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
        media = RequestMedia(question, self.fetcher, self.reader, self.stats)
        with tracker.stage("fetch"):
            await media.fetch(place)
        with tracker.stage("probe"):
            turns = await media.probe()
        with tracker.stage("plan"):
            plan = await self._plan(question, turns)
        offer = self._offer(question, plan, tracker.request_id)
        supply = Supply(media.decode_jobs(plan), self.pool, self.stats)
        calls = StrictCalls(question.strict_tools)
        async with generating(self.router, offer, supply, tracker) as generation:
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
