"""Injection on real engines, against transformers. Each scenario also runs with planted faults."""

import asyncio
import itertools

import msgspec
import numpy as np
import pytest

from omnipipe.protocol.exchange import Failed
from omnipipe.protocol.prompt import Span
from tests.thinker.client import Request, until
from tests.thinker.conftest import CHUNK
from tests.thinker.oracle import DisagreementError, agree, agree_together, audio, image, video

pytestmark = pytest.mark.slow


def inside(medium, token):
    return any(span.start < token < span.start + span.length for span in medium.spans)


def positions(case):
    return np.frombuffer(case.prompt.positions, "<f4").reshape(3, -1)


async def chunked_prefill(thinker, oracle):
    case = oracle.case(oracle.opening(), image(1, 256, 320), "and", audio(1, 6), "?")
    thinker.steps()
    await agree(thinker, oracle, case)
    windows = [window for step in thinker.steps() for window in step]
    assert max(length for _, length, _ in windows) == CHUNK
    for medium in case.prompt.media:
        assert any(inside(medium, at) and inside(medium, at + CHUNK) for at, _, _ in windows)


async def prefix_hit_inside_a_medium(thinker, oracle):
    """A prompt that ends in a medium is cached but for its last token, which is the medium's."""
    whole = oracle.case(oracle.opening(), image(2))
    cut = oracle.cut(whole, len(whole.prompt.token_ids) - 1)
    with thinker.fault(""):
        await agree(thinker, oracle, cut)
    answer = await agree(thinker, oracle, cut)
    assert inside(cut.prompt.media[0], answer.started.cached_tokens)


async def positions_after_a_prefix_hit(thinker, oracle):
    shown = oracle.opening(), video(3, sound=audio(3, 4)), image(3)
    first = oracle.case(*shown, "what", fps=1.4)
    with thinker.fault(""):
        await agree(thinker, oracle, first)
    second = oracle.case(*shown, "then", video(4, sound=audio(4, 1)), "why", fps=1.4)
    answer = await agree(thinker, oracle, second, max_tokens=8)
    (picture,) = first.prompt.media[-1].spans
    assert answer.started.cached_tokens > picture.start + picture.length


async def same_text_other_medium(thinker, oracle):
    opening = oracle.opening()
    cases = [
        oracle.case(opening, image(5), "what"),
        oracle.case(opening, image(6), "what"),
        oracle.case(opening, video(5), "what", fps=2),
        oracle.case(opening, video(5), "what", fps=1),
        oracle.case(opening, audio(5, 0.1), "what"),
        oracle.case(opening, audio(6, 0.1), "what"),
        oracle.case(opening, video(5, sound=audio(5)), "what"),
        oracle.case(opening, video(5, sound=audio(6)), "what"),
    ]
    for one, other in zip(cases[::2], cases[1::2], strict=True):
        assert one.prompt.token_ids == other.prompt.token_ids
        await agree(thinker, oracle, one)
        answer = await agree(thinker, oracle, other)
        assert answer.started.cached_tokens <= other.prompt.media[0].spans[0].start


async def retraction_with_the_prompt_still_cached(thinker, oracle):
    """The answer so far is prefilled again, at positions that SGLang works out by itself."""
    opening, shown = oracle.opening(), video(8, 2, 128)
    whole = oracle.case(opening, shown)
    ending_in_a_medium = oracle.cut(whole, len(whole.prompt.token_ids) - 1)
    for case in (ending_in_a_medium, oracle.case(opening, video(8), "what", fps=1.7)):
        thinker.steps()
        await agree_together(thinker, oracle, [case] * 3, max_tokens=20)
        windows = [window for step in thinker.steps() for window in step]
        assert any(n > 1 and at + n > len(case.prompt.token_ids) + 1 for at, n, _ in windows)


async def mixed_batch(thinker, oracle):
    """Four prompts that fit one chunk gather during the prefill of a fifth, which then decodes.

    SGLang keeps decoding out of a batch that asks for log-probabilities. So there they are asked
    for afterwards, of the KV that the batch left in the prefix cache.
    """
    shown = [], [image(10, 32, 64)], [video(10, 2, 32)], [audio(10, 0.1)]
    others = [oracle.case(oracle.opening(), *media) for media in shown]
    decoding = oracle.case(oracle.opening(), image(11, 64, 64), "go on")
    batches = thinker.engine == "sglang"

    def ask(case, tokens):
        top = None if batches else 20
        return asyncio.create_task(thinker.wire.ask(case, tokens, top_logprobs=top))

    await until(thinker.idle)
    thinker.steps()
    with thinker.held_in_prefill():
        asked = [ask(decoding, 6)]
        await until(thinker.steps)
        before = thinker.metrics()("omnipipe_engine_requests")
        asked += [ask(case, 1) for case in others]
        await until(lambda: thinker.metrics()("omnipipe_engine_requests") == before + 4)
    answers = await asyncio.gather(*asked)
    if not batches:
        for case, answer in zip([decoding, *others], answers, strict=True):
            oracle.check(case, answer)
        return
    windows = sorted((length > 1, media) for _, length, media in thinker.steps()[0])
    assert windows == [(False, 1), (True, 0), (True, 1), (True, 1), (True, 1)]
    for case in (oracle.continued(decoding, answers[0].ids[:4]), *others):
        again = await agree(thinker, oracle, case)
        assert again.started.cached_tokens == len(case.prompt.token_ids) - 1


async def audio_in_video(thinker, oracle):
    case = oracle.case(oracle.opening(), video(12, 20, 64, sound=audio(12, 10)), "what")
    assert [len(medium.spans) for medium in case.prompt.media] == [10, 10]
    await agree(thinker, oracle, case)


async def deepstack(thinker, oracle):
    parts = video(13, 4), "a", image(13), audio(13), "b", video(14, 2), image(14, 64, 64), image(13)
    await agree(thinker, oracle, oracle.case(oracle.opening(), *parts, "what"))


async def fractional_positions(thinker, oracle):
    case = oracle.case(oracle.opening(), video(15, 8), "what", fps=1.7)
    assert 0.1 < positions(case).max() % 1 < 0.9
    await agree(thinker, oracle, case, max_tokens=8)


FAULTS = {
    chunked_prefill: ["rows shifted", "rows from zero", "deepstack dropped", "positions flat"],
    same_text_other_medium: ["rows shifted"],
    mixed_batch: ["rows shifted", "deepstack dropped", "positions flat"],
    audio_in_video: ["rows shifted", "deepstack dropped", "positions flat"],
    deepstack: ["rows shifted", "deepstack dropped", "positions flat"],
    fractional_positions: ["positions flat", "positions whole"],
}
SGLANG_FAULTS = {
    prefix_hit_inside_a_medium: ["rows from zero", "rows shifted", "deepstack dropped"],
    positions_after_a_prefix_hit: ["positions flat", "positions whole"],
    retraction_with_the_prompt_still_cached: ["rows shifted", "positions flat"],
}
SGLANG_ONLY = [(same_text_other_medium, "one identity"), (mixed_batch, "windows not offset")]


def pairs(faults):
    return [(scenario, fault) for scenario, names in faults.items() for fault in names]


@pytest.mark.parametrize("scenario", FAULTS)
async def test_an_engine_agrees_with_transformers(thinker, oracle, scenario):
    await scenario(thinker, oracle)


@pytest.mark.sglang
@pytest.mark.parametrize("scenario", SGLANG_FAULTS)
async def test_sglang_agrees_with_transformers_through_its_own_features(sglang, oracle, scenario):
    await scenario(sglang, oracle)


@pytest.mark.parametrize(("scenario", "fault"), pairs(FAULTS))
async def test_a_planted_fault_is_caught(thinker, oracle, scenario, fault):
    with thinker.fault(fault), pytest.raises(DisagreementError):
        await scenario(thinker, oracle)


@pytest.mark.sglang
@pytest.mark.parametrize(("scenario", "fault"), pairs(SGLANG_FAULTS) + SGLANG_ONLY)
async def test_a_planted_fault_is_caught_in_sglang(sglang, oracle, scenario, fault):
    with sglang.fault(fault), pytest.raises(DisagreementError):
        await scenario(sglang, oracle)


@pytest.mark.parametrize("change", [-1, 1])
async def test_embeddings_unequal_to_placeholders_fail_only_that_request(thinker, oracle, change):
    good = oracle.case(oracle.opening(), image(16), "what")
    (medium,) = good.prompt.media
    spans = (Span(medium.spans[0].start, medium.num_embeddings + change, 0),)
    media = (msgspec.structs.replace(medium, spans=spans),)
    bad = Request(msgspec.structs.replace(good.prompt, media=media), good.data)
    refused, _ = await asyncio.gather(thinker.wire.ask(bad), agree(thinker, oracle, good))
    assert refused.last == Failed(
        "invalid_prompt",
        f"medium 0 (image): data of shape (1, 128, 192, 3) gives 24 embeddings, "
        f"but the prompt has {24 + change} placeholders for it",
    )
    assert thinker.http.get("/healthz").status_code == 200


@pytest.mark.sglang
async def test_batches_without_media_never_reach_the_injection(sglang, oracle):
    await until(sglang.idle)
    sglang.steps()
    await agree(sglang, oracle, oracle.case(oracle.opening(), "only words " * 20))
    assert sglang.steps() == []
    case = oracle.case(oracle.opening(), image(17, 64, 64), "what")
    await agree(sglang, oracle, case, max_tokens=12)
    ends = [at + length for at, length, _ in itertools.chain(*sglang.steps())]
    assert ends == [len(case.prompt.token_ids)]
