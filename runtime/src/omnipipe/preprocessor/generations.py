"""The generations of one request: `n` for each of its prompts."""

import asyncio
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from omnipipe.preprocessor.routing.affinity import Address
from omnipipe.prompt.conversation import Plan
from omnipipe.protocol.prompt import Sampling

AT_ONCE = 16
"""The most generations of one request that run, or wait for a thinker, at the same time."""


@dataclass(frozen=True)
class GenerationJob:
    """A prompt's first sample goes alone. The others follow it to the thinker that took it, where
    they find the media encoded and the prompt in the prefix cache."""

    index: int
    plan: Plan
    sample: int
    sampling: Sampling
    _first: "asyncio.Future[Address | None]"
    _on_start: Callable[[], None]

    @property
    def needs_thinker(self) -> bool:
        return self.sampling.max_tokens > 0 or self.sampling.prompt_logprobs is not None

    def limited_to(self, tokens: int) -> "GenerationJob":
        most = min(tokens, self.sampling.max_tokens)
        least = min(most, self.sampling.min_tokens)
        sampling = replace(self.sampling, max_tokens=most, min_tokens=least)
        return dataclasses.replace(self, sampling=sampling)

    async def wait_for_first(self) -> Address | None:
        """The thinker to go to, or None if any will do."""
        return await asyncio.shield(self._first) if self.sample else None

    def started(self, thinker: Address | None) -> None:
        if not self.sample:
            self._first.set_result(thinker if self.plan.prompt.media else None)
        self._on_start()


def jobs_of(
    plans: Sequence[Plan], sampling: Sampling, n: int, all_started: Callable[[], None]
) -> list[GenerationJob]:
    """In the order of the reply's choices. `all_started` is called once the last has started."""
    unstarted = len(plans) * n

    def on_start() -> None:
        nonlocal unstarted
        if not (unstarted := unstarted - 1):
            all_started()

    jobs: list[GenerationJob] = []
    for plan in plans:
        first = asyncio.get_running_loop().create_future()
        for sample in range(n):
            own = _sampling(sampling, plan, sample)
            jobs.append(GenerationJob(len(jobs), plan, sample, own, first, on_start))
    return jobs


def _sampling(sampling: Sampling, plan: Plan, sample: int) -> Sampling:
    # Only the first sample scores the prompt, since scoring bypasses the prefix cache.
    scores = not sample and sampling.prompt_logprobs_start < len(plan.prompt.token_ids)
    return replace(
        sampling,
        max_tokens=plan.max_tokens,
        min_tokens=min(sampling.min_tokens, plan.max_tokens),
        seed=None if sampling.seed is None else (sampling.seed + sample) % 2**63,
        prompt_logprobs=sampling.prompt_logprobs if scores else None,
    )
