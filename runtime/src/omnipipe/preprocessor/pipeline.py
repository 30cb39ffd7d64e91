"""The request path."""

import asyncio
import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from msgspec import structs

from omnipipe.media.probes import AudioProbe
from omnipipe.pod import tasks, tracing
from omnipipe.preprocessor.admission.queue import QueueSlot
from omnipipe.preprocessor.fetch.files import Fetcher
from omnipipe.preprocessor.generations import AT_ONCE, GenerationJob, jobs_of
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.preprocessor.output.detokenizer import Detokenizer, TokenBytes
from omnipipe.preprocessor.output.prompt_logprobs import read_prompt_logprobs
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
from omnipipe.prompt.conversation import Plan, RawPrompt, Turn
from omnipipe.prompt.planner import Planner, attachments_of
from omnipipe.protocol.exchange import Offer
from omnipipe.protocol.prompt import Outputs
from omnipipe.protocol.settings import PreprocessorSettings


class DeltaSink(Protocol):
    """Takes a request's generations, which are numbered from 0."""

    def expect(self, plans: Sequence[Plan], n: int) -> None:
        """Generation i answers the plan i // n."""

    def show(self, thumbnails: list[bytes]) -> None:
        """For each of the first plan's media in turn, if the request wants thumbnails."""

    def score_prompt(self, index: int, logprobs: list[TokenLogprob | None]) -> None:
        """One entry for each of the prompt's tokens. It comes before `begin`, once for a plan."""

    async def begin(self, index: int, cached_tokens: int) -> None: ...

    async def add(self, index: int, delta: Delta) -> None:
        """A generation's last delta, and no other, has a finish reason."""


@dataclass(frozen=True)
class Pipeline:
    settings: PreprocessorSettings
    model_name: str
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
        tracker.model = request.adapter or self.model_name
        media = RequestMedia(request, self.fetcher, self.reader, self.stats)
        with tracker.stage("fetch"):
            await media.fetch(slot)
        with tracker.stage("probe"):
            prompts = await self._prompts(request, await media.probe(), media)
        with tracker.stage("plan"):
            plans = [await self._plan(request, turns, raw) for turns, raw in prompts]
        reply.expect(plans, request.n)
        if request.wants_thumbnails:
            for decoding in plans[0].decodings:
                reply.show(await media.thumbnails(decoding))
        # The request keeps its slot in the queue, and its files, until all have started.
        jobs = jobs_of(plans, request.sampling, request.n, all_started=slot.leave)
        generate = partial(self._generate, request, media, tracker, reply)
        if request.split and (left := request.max_tokens):
            # The limit is the whole answer's, so each part gets what those before it have left.
            for job in jobs:
                left -= await generate(job.limited_to(left))
        else:
            await tasks.each(generate, jobs, AT_ONCE)

    async def _generate(
        self,
        request: Request,
        media: RequestMedia,
        tracker: RequestTracker,
        reply: DeltaSink,
        job: GenerationJob,
    ) -> int:
        """Returns how many tokens it made."""
        pinned = await job.wait_for_first()
        if not job.needs_thinker:
            job.started(None)
            await reply.begin(job.index, 0)
            await reply.add(job.index, Delta(finish_reason="length"))
            return 0
        supply = Supply(media.decode_jobs(job.plan), self.pool, self.stats)
        offer = self._offer(request, job, tracker.request_id)
        detokenizer, calls = self._detokenizer(request, job), StrictCalls(request.strict_tools)
        made = 0
        with tracker.sibling() if job.index else contextlib.nullcontext(tracker) as own:
            starting = generating(self.router, offer, supply, own, pinned, request.affinity)
            async with starting as generation:
                if offer.sampling.prompt_logprobs is not None:
                    logprobs = await read_prompt_logprobs(offer, generation.next)
                    reply.score_prompt(job.index, logprobs)
                job.started(generation.thinker)
                await reply.begin(job.index, generation.started.cached_tokens)
                while True:
                    delta = detokenizer.write(await generation.next())
                    own.made(delta)
                    made += len(delta.token_ids)
                    calls.add(delta)
                    if delta.finish_reason:
                        break
                    await reply.add(job.index, delta)
        await calls.check(delta, self.pool)
        await reply.add(job.index, delta)
        return made

    async def _prompts(
        self, request: Request, turns: list[Turn], media: RequestMedia
    ) -> Sequence[tuple[list[Turn], RawPrompt | None]]:
        if request.raw_prompts:
            return [(turns[at : at + 1], raw) for at, raw in enumerate(request.raw_prompts)]
        conversations = await request.split(turns, media, self.pool) if request.split else [turns]
        return [(conversation, None) for conversation in conversations]

    async def _plan(self, request: Request, turns: list[Turn], raw: RawPrompt | None) -> Plan:
        attachments, sampling = attachments_of(turns), request.sampling
        heard = sum(a.probe.seconds for a in attachments if isinstance(a.probe, AudioProbe))
        spoken = int(heard * request.tokens_per_second)
        lengths = request.max_tokens, max(sampling.max_tokens, sampling.min_tokens, spoken)
        if raw:
            make = partial(self.planner.plan_raw, raw, attachments, *lengths)
        else:
            for_errors = request.prompt_param, request.length_advice
            make = partial(self.planner.plan, turns, *lengths, request.template_inputs, *for_errors)
        make = partial(make, must_fit=request.n > 0)
        if request.is_short and [each.kind for each in attachments] in ([], ["image"]):
            plan = make()
        else:
            plan = await asyncio.get_running_loop().run_in_executor(self._planning, make)
        if request.n:
            self._count(plan)
        return plan

    def _count(self, plan: Plan) -> None:
        for medium in plan.prompt.media:
            self.stats.media.labels(medium.kind).inc()
            self.stats.tokens.labels(medium.kind).inc(medium.num_embeddings)
        self.stats.tokens.labels("text").inc(plan.prompt.length - plan.prompt.num_embeddings)

    def _offer(self, request: Request, job: GenerationJob, request_id: str) -> Offer:
        return Offer(
            request_id=request_id,
            fingerprint=self.fingerprint,
            token=self.settings.thinker_token,
            prompt=job.plan.prompt,
            sampling=job.sampling,
            traceparent=tracing.traceparent(),
            adapter=request.adapter,
            outputs=self._outputs(request),
        )

    def _outputs(self, request: Request) -> Outputs:
        """What is parsed out of an answer's text is not read aloud either."""
        outputs, options = request.outputs, request.detokenizer
        if not outputs.speech:
            return outputs
        # Told not to think, a template opens the answer with an empty block of reasoning.
        reasoning = options.reasoning or request.template_inputs.thinking is False
        unspoken = self.planner.capabilities.unspoken(reasoning, options.calls)
        return structs.replace(outputs, speech=structs.replace(outputs.speech, unspoken=unspoken))

    def _detokenizer(self, request: Request, job: GenerationJob) -> Detokenizer:
        options, inputs, plan = request.detokenizer, request.template_inputs, job.plan
        parser = None
        if syntax := self.planner.capabilities.syntax:
            parser = syntax.parser(options.reasoning, options.calls, plan.opening, inputs.tools)
        detokenizer = Detokenizer(
            self.vocabulary,
            request.stop,
            job.sampling.stop_token_ids,
            options,
            parser,
            continues=bool(request.raw_prompts) or inputs.begins == "continuing",
            min_tokens=job.sampling.min_tokens,
            parsed_tokens=self.planner.capabilities.parsed_tokens,
        )
        detokenizer.expect(request.outputs, plan.prompt.num_embeddings)
        return detokenizer
