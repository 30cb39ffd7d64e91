"""A prompt's own log-probabilities on real engines, against transformers."""

import asyncio

import pytest

from omnipipe.protocol.exchange import Accepted, End, PromptLogprobs, Started
from omnipipe.protocol.prompt import Medium, Prompt, Span
from omnipipe.thinker.engines import prompt_logprobs
from tests.thinker.oracle import TOLERANCE, agree, audio, image, video

pytestmark = pytest.mark.slow


async def scored(wire, request, max_tokens=0, **sampling):
    """The prompt's log-probabilities and alternatives, and the rest of the answer."""
    async with wire.offer(request, max_tokens, **{"prompt_logprobs": 3} | sampling) as call:
        assert isinstance(call.reply, Accepted), call.reply
        await call.send_missing()
        started = await call.receive()
        assert isinstance(started, Started), started
        scores = await call.receive()
        assert isinstance(scores, PromptLogprobs), scores
        return scores, await call.finish(started)


def check(oracle, case, scores, start=1, alternatives=3):
    ids, spans = case.prompt.token_ids, [s for each in case.prompt.media for s in each.spans]
    expected = oracle.prompt_logprobs(case)
    assert len(scores.logprobs) == len(scores.top) == len(ids) - start
    for at, (logprob, top) in enumerate(zip(scores.logprobs, scores.top, strict=True), start):
        if any(span.start <= at < span.start + span.length for span in spans):
            assert (logprob, top) == (None, [])
            continue
        assert logprob == pytest.approx(float(expected[at - 1, ids[at]]), abs=TOLERANCE)
        best = expected[at - 1].topk(alternatives).values.tolist()
        assert [value for _, value in top] == pytest.approx(best, abs=TOLERANCE)
        assert expected[at - 1, [t for t, _ in top]].tolist() == pytest.approx(best, abs=TOLERANCE)


async def test_they_equal_transformers_with_media_and_after_a_prefix_hit(thinker, oracle):
    shown = image(60), "and some words " * 3, video(60, sound=audio(60)), "then more words " * 3
    case = oracle.case(oracle.opening(), *shown, fps=1.7)
    for _ in ("first", "cached"):
        scores, answer = await scored(thinker.wire, case)
        check(oracle, case, scores)
        assert (answer.ids, answer.last) == ([], End("length"))
    for start in (len(case.prompt.token_ids) - 1, case.prompt.media[0].spans[0].start + 5):
        await agree(thinker, oracle, case)
        scores, answer = await scored(thinker.wire, case, prompt_logprobs_start=start)
        check(oracle, case, scores, start)
    scores, answer = await scored(thinker.wire, case, prompt_logprobs_start=90)
    check(oracle, case, scores, 90)
    assert (answer.started.cached_tokens > 0) == (thinker.engine == "sglang")


async def test_they_hold_in_a_batch_and_beside_an_answer_with_its_own(thinker, oracle):
    cases = [oracle.case(oracle.opening(), "words " * n, image(61 + n), "so") for n in range(4)]
    counts = [(0, 5), (5, 0), (2, 2), (20, 1)]
    results = await asyncio.gather(
        *(
            scored(thinker.wire, case, 12, prompt_logprobs=of_prompt, top_logprobs=of_answer)
            for case, (of_prompt, of_answer) in zip(cases, counts, strict=True)
        )
    )
    for case, (of_prompt, of_answer), (scores, answer) in zip(cases, counts, results, strict=True):
        check(oracle, case, scores, alternatives=of_prompt)
        oracle.check(case, answer)
        assert {len(step) for step in answer.top} == {of_answer}


async def test_a_prompt_of_one_token_has_none(thinker, oracle):
    answer = await thinker.wire.ask(oracle.case("a"), 0, prompt_logprobs=1)
    assert (answer.ids, answer.last) == ([], End("length"))
    assert "only with prompt_logprobs" in (await thinker.wire.ask(oracle.case("a"), 0)).last.message


def test_a_long_prompts_come_in_several_messages():
    medium = Medium(bytes(32), "image", (1, 1), (Span(0, 2, 0), Span(4090, 20, 2)))
    prompt, scores = Prompt([0] * 9000, (medium,)), range(5, 9000)
    messages = list(prompt_logprobs.messages(prompt, scores, [[]] * len(scores)))
    assert len(messages) == 3
    assert [each for message in messages for each in message.logprobs] == [
        None if 4090 <= at < 4110 else at for at in scores
    ]
