"""Requests that make an engine compile its kernels before a client would have to wait for that.

A kernel is compiled inside the step that first needs it, which holds up every running answer.
"""

import asyncio
import contextlib

from omnipipe.protocol.prompt import Prompt, Regex, Sampling
from omnipipe.thinker.engines.interface import Engine, Job

_SHORT = Prompt([0, 0])
_SAMPLINGS = (
    Sampling(2, temperature=0, top_logprobs=1, prompt_logprobs=1),
    Sampling(2, top_k=9, top_p=0.9, min_p=0.01, top_logprobs=1),
    Sampling(2, top_k=9, top_p=0.9),
    Sampling(2, frequency_penalty=1, presence_penalty=1, repetition_penalty=1.1, logit_bias={0: 1}),
    Sampling(2, grammar=Regex("[a-z]{99}"), stop_token_ids=(0,)),
)
_SEEDED = (Sampling(2, seed=0), Sampling(2, top_k=9, top_p=0.9, seed=0))


async def warm_up(engine: Engine, *, on_gpu: bool, step_tokens: int) -> None:
    """`step_tokens` is the most that one prefill step computes."""
    jobs = [Job(_SHORT, each, {}) for each in (*_SAMPLINGS, *(_SEEDED if on_gpu else ()))]
    await asyncio.gather(*(run_through(engine, job) for job in jobs))
    if not on_gpu:  # where nothing is compiled for a shape, and a long prefill takes minutes
        return
    for job in jobs:  # a batch of one has kernels of its own
        await run_through(engine, job)
    # A whole step, and then a step that attends to a prefix.
    tokens = min(step_tokens + step_tokens // 8, engine.capacity.request_tokens - 2)
    await run_through(engine, Job(Prompt([1] * tokens), Sampling(2), {}))


async def run_through(engine: Engine, job: Job) -> None:
    async with contextlib.aclosing(engine.generate(job)) as outputs:
        async for _ in outputs:
            pass
