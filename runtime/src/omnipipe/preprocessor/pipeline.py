"""The request path."""

import asyncio
from collections.abc import Sequence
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
from omnipipe.protocol.settings import PreprocessorSettings


class DeltaSink(Protocol):
    """Takes a request's generations, which are numbered from 0."""

    def expect(self, plans: Sequence[Plan]) -> None: ...

    async def begin(self, index: int, cached_tokens: int) -> None: ...

    async def add(self, index: int, delta: Delta) -> None:
        """A generation's last delta, and no other, has a finish reason."""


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
        self, request: Request, slot: QueueSlot, tracker: RequestTracker, reply: DeltaSink
    ) -> None:
        media = RequestMedia(request, self.fetcher, self.reader, self.stats)
        with tracker.stage("fetch"):
            await media.fetch(slot)
        with tracker.stage("probe"):
            turns = await media.probe()
        with tracker.stage("plan"):
            plan = await self._plan(request, turns)
        reply.expect([plan])
        offer = self._offer(request, plan, tracker.request_id)
        supply = Supply(media.decode_jobs(plan), self.pool, self.stats)
        calls = StrictCalls(request.strict_tools)
        async with generating(self.router, offer, supply, tracker) as generation:
            slot.leave()
            await reply.begin(0, generation.started.cached_tokens)
            detokenizer = self._detokenizer(request, plan)
            while True:
                delta = detokenizer.write(await generation.next())
                tracker.made(delta)
                calls.add(delta)
                if delta.finish_reason:
                    break
                await reply.add(0, delta)
        await calls.check(delta, self.pool)
        await reply.add(0, delta)

    async def _plan(self, request: Request, turns: list[Turn]) -> Plan:
        attachments = attachments_of(turns)
        heard = sum(a.probe.seconds for a in attachments if isinstance(a.probe, AudioProbe))
        default = max(request.sampling.max_tokens, int(heard * request.tokens_per_second))
        lengths = request.max_tokens, default
        if request.raw_prompt:
            make = partial(self.planner.plan_raw, request.raw_prompt, attachments, *lengths)
        else:
            make = partial(self.planner.plan, turns, *lengths, request.template_inputs)
        if request.media_refs or not request.is_short:
            plan = await asyncio.get_running_loop().run_in_executor(self._planning, make)
        else:
            plan = make()
        for medium in plan.prompt.media:
            self.stats.media.labels(medium.kind).inc()
            self.stats.tokens.labels(medium.kind).inc(medium.num_embeddings)
        self.stats.tokens.labels("text").inc(plan.prompt.length - plan.prompt.num_embeddings)
        return plan

    def _offer(self, request: Request, plan: Plan, request_id: str) -> Offer:
        return Offer(
            request_id=request_id,
            fingerprint=self.fingerprint,
            token=self.settings.thinker_token,
            prompt=plan.prompt,
            sampling=replace(request.sampling, max_tokens=plan.max_tokens),
            traceparent=tracing.traceparent(),
            outputs=request.outputs,
        )

    def _detokenizer(self, request: Request, plan: Plan) -> Detokenizer:
        options, syntax = request.detokenizer, self.planner.capabilities.syntax
        tools, stop_ids = request.template_inputs.tools, request.sampling.stop_token_ids
        parser = syntax and syntax.parser(options.reasoning, options.calls, plan.opening, tools)
        continues = request.raw_prompt is not None
        made = Detokenizer(self.vocabulary, request.stop, stop_ids, options, parser, continues)
        made.expect(request.outputs, plan.prompt.num_embeddings)
        return made
