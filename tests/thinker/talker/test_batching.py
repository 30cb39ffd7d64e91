"""Many answers in one talker: each gets the frames and samples that transformers gives it alone."""

import asyncio
import contextlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from omnipipe.models.common.speech import CHUNK_FRAMES, MAX_UTTERANCES
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.qwen3_omni.talker.memory import PAGE_TOKENS, PREFILL_TOKENS
from omnipipe.models.qwen3_omni.talker.model import Qwen3OmniTalker
from omnipipe.protocol.prompt import Speech
from omnipipe.thinker.talker.runner import TalkerRunner
from testbed import tiny
from testbed.planning import at
from tests.thinker.oracle import audio, image, video
from tests.thinker.speech_oracle import WAVEFORM_TOLERANCE, chat

pytestmark = pytest.mark.slow

TOKENS, FRAMES = 6, 14
CUDA = pytest.param(
    "cuda:0",
    marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")],
)


@pytest.fixture(scope="module")
def examples(oracle, speech_oracle):
    chats = (
        (chat("say something"), "ethan"),
        (chat("and more"), "chelsie"),
        (chat(image(50, 480, 480), "what"), "aiden"),  # its frames cross into a second page
        (chat(video(51, 8, sound=audio(51, 4)), "what"), "ethan"),
        (chat(*(image(seed, 416, 416) for seed in range(7))), "chelsie"),  # two prefill steps
    )
    cases = [(oracle.case(*parts, fps=1.7), voice) for parts, voice in chats]
    return [(c.prompt, voice, speech_oracle.expect(c, TOKENS, FRAMES, voice)) for c, voice in cases]


@pytest.fixture(params=["cpu", CUDA])
def runner(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    talker = Qwen3OmniTalker(
        ModuleLoader(at(tiny.checkpoint("qwen3_omni")), request.param, torch.float32)
    )
    return TalkerRunner(talker, 4096)


def watch(runner, method):
    """The utterances of each call of the talker's method from now on."""
    real, batches = getattr(runner.talker, method), []

    def watched(utterances, *rest):
        batches.append(utterances)
        return real(utterances, *rest)

    setattr(runner.talker, method, watched)
    return batches


def speak(runner, example, frames=FRAMES, spoil=1):
    prompt, voice, expected = example

    async def text():
        for token in expected.ids[:-1]:
            yield token

    utterance = runner.begin(prompt, Speech(voice, frames, 0), seed=None)
    return runner.speak(utterance, spoil * torch.from_numpy(expected.hidden), text(), audio=True)


async def check(runner, example, frames=FRAMES, hang_up=False):
    chunks, expected = [], example[2]
    async with contextlib.aclosing(speak(runner, example, frames)) as stream:
        async for chunk in stream:
            chunks.append(chunk)
            if hang_up:
                frames = len(chunk.frames)
                break
    np.testing.assert_equal(np.concatenate([c.frames for c in chunks]), expected.frames[:frames])
    length = len(expected.samples) - (FRAMES - frames) * 1920
    samples = np.concatenate([chunk.samples for chunk in chunks])
    np.testing.assert_allclose(samples, expected.samples[:length], atol=WAVEFORM_TOLERANCE, rtol=0)


async def test_32_answers_share_every_stage(runner, examples):
    prefills, steps, vocoded = (watch(runner, each) for each in ("prefill", "step", "vocode"))
    chosen = [*examples, *[examples[n % 2] for n in range(MAX_UTTERANCES - len(examples))]]
    await asyncio.gather(*(check(runner, example) for example in chosen))
    assert max(map(len, steps)) == MAX_UTTERANCES == 32
    assert max(map(len, vocoded)) > MAX_UTTERANCES / 2
    assert len(steps) <= FRAMES + len(prefills) <= FRAMES + 4
    lengths = [each.prompt_tokens for each in prefills[0]]
    assert PAGE_TOKENS - FRAMES < lengths[2] < PAGE_TOKENS < PREFILL_TOKENS < lengths[4]


async def test_answers_join_leave_and_hang_up_in_reused_slots_and_pages(runner, examples):
    random, steps = np.random.default_rng(0), watch(runner, "step")
    seats = asyncio.Semaphore(MAX_UTTERANCES)

    async def call(example, frames, hang_up):
        async with seats:
            await check(runner, examples[example], frames, hang_up)

    draws = random.integers((0, 1, 0), (len(examples) - 1, FRAMES + 1, 5), (80, 3)).tolist()
    await asyncio.gather(*(call(example, frames, not stays) for example, frames, stays in draws))
    assert len(set(map(len, steps))) > 8
    assert len({each.slot for batch in steps for each in batch}) <= MAX_UTTERANCES


async def test_a_long_prompt_lets_others_pass_and_speak(runner, examples):
    prefills = watch(runner, "prefill")
    await asyncio.gather(check(runner, examples[4]), check(runner, examples[0]))
    assert [batch[0].prompt_tokens > PREFILL_TOKENS for batch in prefills] == [True, False]


async def test_a_nan_reaches_neither_its_batch_nor_the_next_owner_of_its_pages(runner, examples):
    async def spoilt():
        with pytest.raises(FloatingPointError):
            await anext(speak(runner, examples[2], spoil=torch.nan))

    await asyncio.gather(spoilt(), check(runner, examples[0]), check(runner, examples[3]))
    await asyncio.gather(*(check(runner, examples[1]) for _ in range(5)))


def watch_reused(runner):
    """How many tokens each utterance from now on finds in the talker's prefix cache."""
    reserve, reused = runner.talker.reserve, []

    def watched(utterance, hidden):
        reserve(utterance, hidden)
        reused.append(utterance.kv.tokens)

    runner.talker.reserve = watched
    return reused


async def test_a_prompt_that_was_read_before_reuses_its_pages_and_speaks_the_same(runner, examples):
    reused, long = watch_reused(runner), examples[4]
    async for _ in speak(runner, long, 1, spoil=2):  # the same tokens, with other hidden states
        pass
    await check(runner, long, hang_up=True)
    await check(runner, examples[0])
    await asyncio.gather(check(runner, long), check(runner, long))
    assert reused == [0, 0, 0, 3 * PAGE_TOKENS, 0]


def late_nan(example):
    """It lies after the pages that the prefix cache keeps, but in the same prefill step."""
    spoil = torch.ones(len(example[2].hidden), 1)
    spoil[800:900] = torch.nan
    return spoil


async def test_a_nan_after_the_cached_pages_does_not_stay_in_them(runner, examples):
    with pytest.raises(FloatingPointError):
        await anext(speak(runner, examples[4], spoil=late_nan(examples[4])))
    await check(runner, examples[4])


async def test_a_nan_does_not_stay_when_its_answer_ends_before_any_frame(runner, examples):
    prompt, voice, expected = examples[4]
    says_nothing = (prompt, voice, replace(expected, ids=expected.ids[-1:]))
    async for chunk in speak(runner, says_nothing, spoil=late_nan(examples[4])):
        assert len(chunk.frames) == 0
    await check(runner, examples[4])


async def test_a_prefill_that_failed_leaves_nothing_to_reuse(runner, examples, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(runner.talker, "_run_layers", out_of_memory)
        with pytest.raises(torch.OutOfMemoryError):
            await anext(speak(runner, examples[4]))
    reused = watch_reused(runner)
    await check(runner, examples[4])
    assert reused == [0]


def test_chunks_give_one_whole_pass_also_past_the_attention_window(runner, speech_oracle, examples):
    code2wav, talker = speech_oracle.model.code2wav, runner.talker
    shape = (2, code2wav.config.sliding_window + 19, talker.codebooks)
    frames = np.random.default_rng(0).integers(2048, size=shape, dtype=np.int32)
    utterances = [runner.begin(examples[0][0], Speech("ethan"), 0) for _ in frames]
    for utterance in utterances:
        talker.reserve(utterance, torch.empty(0))
    cuts = np.split(frames, range(CHUNK_FRAMES, shape[1], CHUNK_FRAMES), axis=1)
    samples = np.concatenate([talker.vocode(utterances, list(cut)) for cut in cuts], axis=1)
    with torch.no_grad():
        whole = code2wav(torch.from_numpy(frames).long().mT)[:, 0]
    np.testing.assert_allclose(samples, whole, atol=WAVEFORM_TOLERANCE, rtol=0)
