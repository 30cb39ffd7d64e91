"""Each field of Sampling means the same on both engines. The meaning is spelt out here afresh."""

import asyncio

import pytest
import torch

from omnipipe.protocol.exchange import End, Tokens
from omnipipe.protocol.prompt import Sampling
from omnipipe.thinker.engines.sglang.compat.frontend import sampling as translation
from omnipipe.thinker.errors import EngineError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def case(oracle):
    return oracle.case("sample this")


async def test_logprobs_are_the_models_own_at_any_temperature(thinker, oracle, case):
    for temperature in (0.3, 2):
        answer = await thinker.wire.ask(case, 6, temperature=temperature, top_k=9, top_logprobs=5)
        oracle.check(case, answer)
        assert {len(step) for step in answer.top} == {5}


async def test_only_the_logprobs_that_were_asked_for_come(thinker, case):
    none, chosen = await thinker.wire.ask(case, 3), await thinker.wire.ask(case, 3, top_logprobs=0)
    assert (none.logprobs, none.top) == ([], [])
    assert (len(chosen.logprobs), chosen.top) == (3, [[], [], []])


@pytest.mark.parametrize(
    "truncation",
    [{"top_k": 3}, {"top_p": 0.15}, {"min_p": 0.5}, {"top_k": 4, "top_p": 0.3, "min_p": 0.3}],
    ids=str,
)
async def test_truncation_keeps_the_tokens_that_it_should(thinker, oracle, case, truncation):
    answer = await thinker.wire.ask(case, 60, temperature=0.8, **truncation)
    ranks, kept = [], []
    for token, logprobs in zip(answer.ids, oracle.logprobs(case, answer.ids), strict=True):
        likeliest, order = (logprobs / 0.8).softmax(0).sort(descending=True)
        allowed = likeliest.cumsum(0) - likeliest <= truncation.get("top_p", 2) + 1e-4
        allowed &= likeliest >= truncation.get("min_p", 0) * likeliest[0] - 1e-4
        kept.append(min(int(allowed.sum()), truncation.get("top_k", 999)))
        ranks.append(order.tolist().index(token))
    assert all(rank < count for rank, count in zip(ranks, kept, strict=True))
    assert any(0 < rank == count - 1 for rank, count in zip(ranks, kept, strict=True))


async def test_a_tiny_temperature_or_top_p_is_greedy(thinker, case):
    greedy = (await thinker.wire.ask(case, 6)).ids
    for options in ({"temperature": 1e-300}, {"temperature": 2e-6}, {"top_p": 1e-300}):
        assert (await thinker.wire.ask(case, 6, **{"temperature": 1} | options)).ids == greedy


@pytest.mark.parametrize(
    "penalties",
    [
        {"frequency_penalty": 0.7},
        {"presence_penalty": 1.5},
        {"repetition_penalty": 1.8},
        {"frequency_penalty": -0.2, "presence_penalty": 0.9, "repetition_penalty": 1.3},
    ],
    ids=str,
)
async def test_penalties_count_generated_tokens_and_come_before_the_bias(
    thinker, oracle, case, penalties
):
    bias = dict.fromkeys(case.prompt.token_ids[:3], 3.0)
    answer = await thinker.wire.ask(case, 24, logit_bias=bias, **penalties)
    assert answer.ids != (await thinker.wire.ask(case, 24, logit_bias=bias)).ids
    scale = penalties.get("repetition_penalty", 1)
    for step, logits in enumerate(oracle.logits(case, answer.ids).clone()):
        for token in set(before := answer.ids[:step]):
            logits[token] -= penalties.get("frequency_penalty", 0) * before.count(token)
            logits[token] -= penalties.get("presence_penalty", 0)
            logits[token] *= scale if logits[token] < 0 else 1 / scale
        logits[list(bias)] += 3
        assert answer.ids[step] == torch.argmax(logits)


async def test_only_the_given_tokens_stop_an_answer(thinker, oracle, case):
    (end,) = oracle.case("<|im_end|>").prompt.token_ids
    forced = {"logit_bias": {end: 100.0}}
    unstopped = await thinker.wire.ask(case, 3, **forced)
    assert (unstopped.ids, unstopped.last) == ([end] * 3, End("length"))
    for max_tokens in (1, 3):
        stopped = await thinker.wire.ask(case, max_tokens, stop_token_ids=(1, end), **forced)
        assert (stopped.ids, stopped.last) == ([end], End("stop"))


def test_sglang_is_kept_from_stopping_at_the_checkpoints_own_tokens():
    sampling = Sampling(9, stop_token_ids=(7,))
    assert not translation.parameters(sampling, {7})["ignore_eos"]
    assert translation.parameters(sampling, {7, 8})["ignore_eos"]
    chunk = {"output_ids": [8, 7, 6], "meta_info": {"finish_reason": None}}
    assert translation.read(chunk, sampling) == (Tokens([8, 7]), End("stop"))


def test_an_answer_that_sglang_gives_up_is_not_passed_off_as_complete():
    finish = {"type": "abort", "message": "no memory"}
    with pytest.raises(EngineError, match="no memory"):
        translation.read({"output_ids": [1], "meta_info": {"finish_reason": finish}}, Sampling(9))


async def test_a_seed_repeats_an_answer_whatever_else_is_running(embedded, case):
    seeds = (1, 1, 2, None, None)
    asked = [embedded.wire.ask(case, 12, temperature=1.5, seed=seed) for seed in seeds]
    first, again, *others = [tuple(answer.ids) for answer in await asyncio.gather(*asked)]
    assert first == again
    assert len({first, *others}) == 4


async def test_logprobs_are_those_before_penalties(thinker, oracle, case):
    for temperature in (0, 1):
        options = {"logit_bias": {9: 50.0}, "frequency_penalty": 1, "repetition_penalty": 1.5}
        answer = await thinker.wire.ask(case, 6, temperature=temperature, top_logprobs=3, **options)
        oracle.check(case, answer)


async def test_no_stop_token_comes_before_min_tokens(thinker, oracle, case):
    eager = {"stop_token_ids": (8, 9), "logit_bias": {8: 90.0, 9: 100.0}, "top_logprobs": 1}
    for least in (0, 1, 7):
        answer = await thinker.wire.ask(case, 20, min_tokens=least, **eager)
        assert (len(answer.ids), answer.ids[-1], answer.last) == (least + 1, 9, End("stop"))
        oracle.check(case, answer)
    assert (await thinker.wire.ask(case, 4, min_tokens=4, **eager)).last == End("length")
    assert "over max_tokens" in (await thinker.wire.ask(case, 4, min_tokens=5)).last.message


@pytest.mark.sglang
async def test_sglang_refuses_a_seed_on_a_cpu_by_name(sglang, case):
    last = (await sglang.wire.ask(case, seed=1, temperature=1)).last
    assert last.code == "invalid_prompt"
    assert "seed" in last.message
    assert (await sglang.wire.ask(case, seed=1)).last == End("length")
