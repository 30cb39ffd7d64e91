"""Later spoken turns: what they reuse, past eviction of either cache, and what the talker reads."""

import itertools
import os
from dataclasses import fields

import numpy as np
import pytest
import torch
from msgspec import structs

from omnipipe.models.qwen3_omni.talker.memory import PREFILL_TOKENS
from omnipipe.models.qwen3_omni.talker.prompt import talker_prompt
from omnipipe.protocol.exchange import End
from omnipipe.protocol.prompt import Medium, Prompt, Span
from omnipipe.thinker.engines import hidden_states
from omnipipe.thinker.engines.hidden_state_cache import Capture, HiddenStateCache, span_keys
from omnipipe.thinker.engines.injection import Placement, Window
from tests.thinker.client import Request
from tests.thinker.oracle import audio, image
from tests.thinker.speech_oracle import spoken, turn

pytestmark = pytest.mark.slow

TOKENS, FRAMES = 4, 6
OPENING = "<|im_start|>assistant\n"
ROW_BYTES = 8


def conversation(system, *questions):
    turns = [(*turn("assistant", "so"), *turn("user", *each)) for each in questions]
    return *turn("system", system), *itertools.chain(*turns), OPENING


def captured(thinker):
    return sum(sum(kept) for _, kept in thinker.captures())


async def test_each_turn_captures_only_its_own_media_and_speaks_as_transformers(
    thinker, oracle, speech_oracle
):
    system, questions = oracle.opening(), [[audio(40, 1)], [image(41, 64, 96), audio(42, 1)], ["?"]]
    length = rows = 0
    with thinker.caching_hidden_states():
        for count in (1, 2, 3):
            case = oracle.case(*conversation(system, *questions[:count]))
            thinker.captures()
            answer = await thinker.wire.ask(case, TOKENS, spoken(FRAMES))
            speech_oracle.expect(case, TOKENS, FRAMES).check(answer)
            assert captured(thinker) == case.prompt.num_embeddings - rows
            assert thinker.engine != "sglang" or answer.started.cached_tokens >= length
            length, rows = len(case.prompt.token_ids), case.prompt.num_embeddings


@pytest.mark.sglang
async def test_a_turn_whose_kv_was_evicted_speaks_the_same(sglang, oracle, speech_oracle):
    case = oracle.case(*conversation(oracle.opening(), [audio(43, 1)], [audio(44, 1)]))
    expected = speech_oracle.expect(case, TOKENS, FRAMES)
    with sglang.caching_hidden_states():
        expected.check(await sglang.wire.ask(case, TOKENS, spoken(FRAMES)))
        for token in range(5):  # more than its KV cache holds
            assert (await sglang.wire.ask(Request(Prompt([token] * 2000)), 1)).last == End("length")
        sglang.captures()
        answer = await sglang.wire.ask(case, TOKENS, spoken(FRAMES))
    expected.check(answer)
    assert answer.started.cached_tokens < case.prompt.media[0].spans[0].start
    assert captured(sglang) == 0


async def test_only_the_media_of_recent_turns_are_captured(thinker, oracle):
    questions = [audio(45, 1)], ["x" * 980], [audio(46, 1)]
    case = oracle.case(*conversation(oracle.opening(), *questions))
    whole = await thinker.wire.ask(case, TOKENS, spoken(FRAMES))
    thinker.captures()
    answer = await thinker.wire.ask(case, TOKENS, spoken(FRAMES, codec_frames=True))
    (span,) = case.prompt.media[-1].spans
    assert captured(thinker) == span.length
    assert thinker.engine != "sglang" or answer.started.cached_tokens == span.start
    assert np.array_equal(answer.joined("codec_frames"), whole.joined("codec_frames"))


@pytest.mark.parametrize(
    ("lengths", "read"),
    [
        ([300] * 12, 3),
        ([5, 2000], 1),
        ([2000, 5, 5], 2),
        # Old turns go in steps: these have 111 tokens each, so the 10th and the 16th pass 1,000.
        ([100] * 9, 9),
        ([100] * 10, 4),
        ([100] * 15, 9),
        ([100] * 16, 4),
    ],
)
def test_the_talker_reads_a_long_conversation_as_if_it_began_later(
    oracle, speech_oracle, lengths, read
):
    questions = [[image(47, 64, 64), "x" * length] for length in lengths]
    ours, expected = (
        talker_prompt(oracle.case(*conversation("", *each)).prompt, speech_oracle.model.config, 1)
        for each in (questions, questions[-read:])
    )
    for field in fields(ours):
        np.testing.assert_array_equal(getattr(ours, field.name), getattr(expected, field.name))
    assert ours.hidden_tokens == 4 * read
    assert len(ours.ids) > sum(lengths[-read:])
    assert len(ours.ids) <= PREFILL_TOKENS or read == 1


def with_spans(count, first_token=0):
    """A prompt with this many media, of two tokens each."""
    media = [
        Medium(bytes([index]) * 32, "audio", (1, 1), (Span(1 + 3 * index, 2, 0),))
        for index in range(count)
    ]
    return Prompt([first_token, *[1] * 3 * count], tuple(media))


@pytest.mark.parametrize("chunk", range(1, 11))
def test_a_capture_is_complete_with_the_chunk_that_fills_its_last_row(chunk):
    memory = hidden_states.mark_unfilled(torch.empty(4, 2))
    placement = Placement(hidden_states.spans_in_order(with_spans(3)), memory)
    for start in range(0, 10, chunk):
        window = Window(start, chunk, [placement])
        hidden_states.keep(torch.ones(chunk, 2), hidden_states.wanted([window]))
        assert hidden_states.completes(window) == (not memory.isnan().any())
    assert hidden_states.completes(window)


def test_a_key_changes_with_all_that_comes_before_it_and_nothing_after():
    prompt = with_spans(2)
    first, second = prompt.media
    keys = span_keys(prompt, "")
    assert span_keys(with_spans(3), "")[:2] == keys
    others = [
        span_keys(prompt, "an adapter"),
        span_keys(with_spans(2, first_token=9), ""),
        span_keys(structs.replace(prompt, positions=bytes(3 * 4 * 7)), ""),
        span_keys(
            Prompt(prompt.token_ids, (structs.replace(first, key=os.urandom(32)), second)), ""
        ),
    ]
    assert len({key for each in (keys, *others) for key in each}) == 10


async def test_a_full_cache_stays_in_its_budget_and_never_gives_another_prompts_states():
    cache, random = HiddenStateCache(20 * ROW_BYTES), np.random.default_rng(0)
    kinds = set()
    for caller, spans in zip(
        random.integers(3, size=200), random.integers(1, 13, 200), strict=True
    ):
        states = 100 * int(caller) + torch.arange(4.0 * spans).view(-1, 2)
        read = states[-2 * int(random.integers(1, spans + 1)) :]
        capture = Capture(cache, with_spans(spans, int(caller)), "", len(read))
        computed = read[len(read) - capture.missing_tokens :]
        assert torch.equal(await capture.completed(computed), read)
        assert cache.held_bytes <= cache.capacity_bytes
        kinds.add((len(computed) > 0, len(computed) < len(read)))
    assert kinds == {(True, False), (True, True), (False, True)}  # misses, partial hits and hits
