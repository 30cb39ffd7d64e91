"""The order in which a request's generations start, and what each is sent."""

import asyncio

import pytest

from omnipipe.preprocessor.generations import jobs_of
from omnipipe.preprocessor.output.prompt_logprobs import read_prompt_logprobs
from omnipipe.prompt.conversation import Plan
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import End, Offer, PromptLogprobs
from omnipipe.protocol.prompt import Medium, Prompt, Sampling, Span

TEXT = Plan(Prompt([1, 2, 3]), (), 4)
SHOWN = Plan(Prompt([1, 2], (Medium(bytes(32), "image", (1, 1), (Span(0, 1, 0),)),)), (), 4)


async def test_later_answers_wait_for_the_first_and_follow_it_only_for_media():
    left = []
    jobs = jobs_of([TEXT, SHOWN], Sampling(9), 2, lambda: left.append(True))
    waits = [asyncio.create_task(job.wait_for_first()) for job in jobs]
    await asyncio.sleep(0)
    assert [wait.done() for wait in waits] == [True, False, True, False]
    for job in jobs:
        assert not left
        job.started("a thinker")
    assert left == [True]
    assert await asyncio.gather(*waits) == [None, None, None, "a thinker"]


async def test_each_answer_has_a_seed_of_its_own_and_only_the_first_scores_the_prompt():
    sampling = Sampling(9, seed=2**63 - 1, min_tokens=7, prompt_logprobs=0)
    sent = [job.sampling for job in jobs_of([TEXT], sampling, 2, print)]
    assert sent == [
        Sampling(4, seed=2**63 - 1, min_tokens=4, prompt_logprobs=0),
        Sampling(4, seed=0, min_tokens=4),
    ]


@pytest.mark.parametrize("second", [End("length"), PromptLogprobs([-1.0, -1.0], [[], []])])
async def test_too_few_or_too_many_prompt_logprobs_are_the_thinkers_fault(second):
    events = iter([PromptLogprobs([-1.0], [[]]), second])

    async def next_event():
        return next(events)

    with pytest.raises(RequestError, match="prompt_logprobs") as failure:
        await read_prompt_logprobs(Offer("r", "f", "t", TEXT.prompt, Sampling(0)), next_event)
    assert failure.value.status == 502
