"""Speech and hidden states on real engines, against transformers, with and without faults."""

import asyncio
import functools

import numpy as np
import pytest

from omnipipe.models.qwen3_omni.capabilities import CAPABILITIES
from omnipipe.protocol.exchange import Arrays, End, Failed, Started, Tokens
from omnipipe.protocol.prompt import Ebnf, Outputs, Speech
from testbed.planning import planner
from tests.thinker.client import until
from tests.thinker.conftest import CHUNK
from tests.thinker.oracle import DisagreementError, agree_together, audio, image, video
from tests.thinker.speech_oracle import chat, spoken, turn

pytestmark = pytest.mark.slow

TOKENS, FRAMES = 8, 14
PROMPTS = {
    "text": chat("say something"),
    "image": chat(image(30, 256, 320), "what"),
    "audio in video": chat(video(31, 8, sound=audio(31, 4)), "what"),
    "audio": chat("hear", audio(32)),
    "turns": (
        *turn("system", "see", image(33, 64, 64)),
        *turn("user", video(33, 4, 64, sound=audio(33, 1)), "and", image(34, 64, 96)),
        *turn("assistant", "a cat"),
        *chat(image(35, 96, 64), "now", video(36, 4, 64, sound=audio(36, 2)), begun="it is"),
    ),
}


@pytest.fixture(scope="module")
def example(oracle, speech_oracle):
    @functools.cache
    def of(name):
        case = oracle.case(*PROMPTS[name], fps=1.7)
        return case, speech_oracle.expect(case, TOKENS, FRAMES)

    return of


async def speaks_as_transformers(thinker, case, expected):
    answer = await thinker.wire.ask(case, TOKENS, spoken(FRAMES))
    expected.check(answer)
    return answer


@pytest.mark.parametrize("name", PROMPTS)
async def test_speech_is_that_of_transformers_under_chunked_prefill(thinker, example, name):
    case, expected = example(name)
    thinker.captures()
    answer = await speaks_as_transformers(thinker, case, expected)
    kept = [rows for _, step in thinker.captures() for rows in step]
    assert sum(kept) == len(expected.hidden)
    assert max(kept, default=0) <= CHUNK
    assert len(expected.frames) == FRAMES
    assert 0.01 < np.median(np.abs(expected.samples)) < 0.9  # neither silent nor clipped
    rates = [values.get("sample_rate") for values in answer.arrays if "audio" in values]
    assert rates == [24_000, None, None, None]


@pytest.mark.parametrize("fault", ["hidden rows shifted", "little context"])
async def test_a_planted_fault_is_caught(thinker, example, fault):
    with thinker.fault(fault), pytest.raises(DisagreementError):
        await speaks_as_transformers(thinker, *example("audio in video"))


async def test_wrong_hidden_states_change_the_codec_frames(embedded, example):
    case, expected = example("turns")
    with embedded.fault("hidden rows shifted"):
        answer = await embedded.wire.ask(case, TOKENS, spoken(FRAMES))
    assert not np.array_equal(answer.joined("codec_frames"), expected.frames)


async def test_hidden_states_that_were_not_captured_are_never_passed_on(thinker, example):
    with thinker.fault("nothing captured"):
        answer = await thinker.wire.ask(example("image")[0], TOKENS, spoken(FRAMES))
    assert answer.last == Failed(
        "engine_error", "the engine gave no hidden states for 80 of 80 tokens"
    )
    assert not answer.arrays


@pytest.mark.sglang
@pytest.mark.parametrize("name", ["text", "image", "audio in video"])
async def test_media_whose_hidden_states_are_gone_are_computed_despite_their_kv(
    sglang, example, name
):
    case, expected = example(name)
    length = len(case.prompt.token_ids)
    await sglang.wire.ask(case)
    assert (await sglang.wire.ask(case)).started.cached_tokens == length - 1
    first_medium = min((each.spans[0].start for each in case.prompt.media), default=length - 1)
    for _ in range(2):
        answer = await speaks_as_transformers(sglang, case, expected)
        assert answer.started.cached_tokens == first_medium


@pytest.mark.sglang
async def test_a_prefix_hit_on_media_would_be_caught(sglang, example):
    await speaks_as_transformers(sglang, *example("image"))
    with sglang.fault("hits not limited"):
        answer = await sglang.wire.ask(example("image")[0], TOKENS, spoken(FRAMES))
    assert "no hidden states" in answer.last.message


async def test_only_those_that_ask_are_captured_in_a_mixed_batch(thinker, oracle, example):
    """SGLang also retracts one of them every few steps."""
    examples = [example(name) for name in PROMPTS]
    others = [oracle.case(oracle.opening(), *media, "what") for media in ([], [], [image(37)])]
    for _ in range(10):  # whether both kinds share a step depends on how they arrive
        async with thinker.wire.offer(
            oracle.case(oracle.opening()), 60, top_logprobs=20
        ) as writing:
            started = await writing.receive()
            assert isinstance(started, Started)
            thinker.captures()
            thinker.steps()
            written, *_ = await asyncio.gather(
                agree_together(thinker, oracle, others),
                *(speaks_as_transformers(thinker, *each) for each in examples),
            )
            written.append(await writing.finish(started))
        assert not any(answer.arrays for answer in written)
        steps = thinker.captures()
        assert sum(sum(kept) for _, kept in steps) == sum(len(each.hidden) for _, each in examples)
        if thinker.engine != "sglang" or any(windows > len(kept) > 0 for windows, kept in steps):
            return
    pytest.fail("no step held both a request that asks and one that does not")


@pytest.mark.sglang
async def test_a_retracted_request_speaks_the_same(sglang, oracle, speech_oracle):
    for seed in range(380, 390):  # whether one is retracted depends on how the three overlap
        # A new video each time, or the prefix cache would already hold the whole answer.
        case = oracle.case(*chat(video(seed, 4, 64), "what"), fps=1.7)
        expected = speech_oracle.expect(case, 20, 6)
        sglang.steps()
        sglang.captures()
        # Log-probabilities keep decoding out of prefills, so that it writes between retractions.
        asked = [sglang.wire.ask(case, 20, spoken(6), top_logprobs=1) for _ in range(3)]
        for answer in await asyncio.gather(*asked):
            expected.check(answer)
        assert sum(sum(kept) for _, kept in sglang.captures()) == 3 * len(expected.hidden)
        windows = [window for step in sglang.steps() for window in step]
        if any(n > 1 and at + n > len(case.prompt.token_ids) + 1 for at, n, _ in windows):
            return
    pytest.fail("no request was prefilled again")


async def test_the_talker_reads_up_to_the_stop_token_in_any_voice(thinker, speech_oracle, example):
    case, unstopped = example("text")
    stop = unstopped.ids[3]
    expected = speech_oracle.expect(case, TOKENS, 8, "chelsie", stop)
    assert 1 < len(expected.ids) < TOKENS
    offer = spoken(8, "chelsie")
    expected.check(await thinker.wire.ask(case, TOKENS, offer, stop_token_ids=(stop,)))


@pytest.mark.parametrize(
    ("thinker", "calls", "heard"),
    [
        ("transformers", "many", "So!Done"),
        ("transformers", "one", "So!"),
        pytest.param("sglang", "one", "So!", marks=pytest.mark.sglang),
    ],
    indirect=["thinker"],
)
async def test_calls_and_reasoning_sound_as_if_they_had_not_been_written(
    thinker, example, calls, heard
):
    tokenizer = planner("qwen3_omni").tokenizer
    stop = tokenizer.token_to_id("<|im_end|>")

    async def saying(text, unspoken=()):
        outputs = Outputs(codec_frames=True, speech=Speech("ethan", FRAMES, 0, unspoken))
        tokens = " ".join(f"<[{token}]>" for token in tokenizer.encode(text).ids)
        forced = {"grammar": Ebnf(f"start: {tokens}"), "stop_token_ids": (stop,)}
        answer = await thinker.wire.ask(example("text")[0], 200, {"outputs": outputs}, **forced)
        assert isinstance(answer.last, End), answer.last
        return answer

    text = '<think>Hm</think>\n\nSo!\n<tool_call>\n{"name": "f"}\n</tool_call>\nDone'
    ours = await saying(text, CAPABILITIES.unspoken(True, calls))
    frames = ours.joined("codec_frames")
    assert np.array_equal(frames, (await saying(heard)).joined("codec_frames"))
    assert not np.array_equal(frames, (await saying(text)).joined("codec_frames"))
    assert "</tool_call>" in tokenizer.decode(ours.ids)
    if thinker.engine == "transformers":  # SGLang may send several tokens at once
        assert tokenizer.decode(ours.ids).endswith("</tool_call>") == (calls == "one")


async def test_hidden_states_need_no_speech(thinker, example):
    case, expected = example("turns")
    answer = await thinker.wire.ask(case, 1, {"outputs": Outputs(hidden_states=True)})
    assert {key for values in answer.arrays for key in values} == {"hidden_states"}
    np.testing.assert_allclose(answer.joined("hidden_states"), expected.hidden, atol=1e-3)


async def test_audio_comes_before_the_text_ends_and_a_hang_up_ends_both(thinker, example):
    tokens = 0
    async with thinker.wire.offer(example("text")[0], 3000, spoken(3000, audio=True)) as call:
        while not isinstance(event := await call.receive(), Arrays):
            assert not isinstance(event, End | Failed)
            tokens += len(event.ids) if isinstance(event, Tokens) else 0
        assert event.values["audio"].shape[0] > 0
        assert tokens < 3000
        while not isinstance(await call.receive(), Tokens):
            pass
    await until(thinker.idle)
