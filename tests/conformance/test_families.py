"""Every family's tiny checkpoint against its oracle: the plan, then both tiers on each engine.

Prefill is in chunks smaller than an image throughout, wherever the family allows chunks.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from omnipipe.models.registry import FAMILIES
from omnipipe.thinker.engines.injection import Placement, spans_of
from omnipipe.thinker.engines.sglang import cross_attention
from testbed import tiny
from testbed.planning import ask, attach, film, positions_of
from testbed.references import chats
from testbed.references.chats import TOLERANCE, Chat, footage, photo
from testbed.references.subject import discovered, turns

pytestmark = pytest.mark.slow


def test_every_family_and_every_tiny_checkpoint_has_a_subject():
    subjects = list(discovered())
    assert {family for family, _ in subjects} == set(FAMILIES)
    assert {subject.checkpoint for _, subject in subjects} == set(tiny.CHECKPOINTS)


def test_ids_and_positions_equal_the_oracles(examination, make_chat):
    _, plan, reading, _ = examination.case(make_chat)
    assert plan.prompt.token_ids == reading.ids
    expected = reading.positions
    if expected is None:
        expected = np.tile(np.arange(len(reading.ids)), (3, 1))
    # An oracle may add up in float32, so fractions can differ in their last bit.
    np.testing.assert_allclose(positions_of(plan.prompt), expected, rtol=3e-7)
    assert (plan.prompt.cross_attention_positions is None) == (reading.beside is None)
    if plan.prompt.cross_attention_positions:
        np.testing.assert_array_equal(cross_attention.positions_of(plan.prompt), reading.beside)
        placements = [Placement(spans_of(medium), None) for medium in plan.prompt.media]
        assert (
            cross_attention.visible_frames(placements, len(reading.ids)).tolist() == reading.visible
        )


def test_pixels_are_within_35_db_of_the_oracles(examination, subject):
    for name, make_chat in subject.all_chats.items():
        pairs = examination.case(make_chat)[2].pixels
        assert pairs or name not in ("an image", "a video")
        for ours, theirs in pairs:
            assert ours.shape == theirs.shape, name
            assert chats.psnr([ours], [theirs]) >= 35, name


def test_a_long_video_is_seen_from_end_to_end_within_the_context(examination):
    planner = examination.planner
    plan = ask(planner, attach(film(600)), "What happens?")
    times = [time for decoding in plan.decodings for time in decoding.target.times]
    assert plan.prompt.length + plan.max_tokens <= planner.context_length
    assert len(times) > 1
    assert np.diff([0, *times, 600]).max() <= 600 / (len(times) - 1) + 1


def test_log_probabilities_are_the_oracles(examination, stage, make_chat):
    examination.agreed(stage, make_chat)


def test_they_hold_for_requests_at_once(examination, stage, subject):
    """Their embeddings are cached by now, so they reach the engine together and share its steps."""
    names = ("images across turns", "text", "an image", "a tall image")
    makers = [subject.all_chats[name] for name in names]
    for make_chat in makers:
        examination.agreed(stage, make_chat)
    with ThreadPoolExecutor(len(makers)) as pool:
        list(pool.map(partial(examination.agreed, stage), makers))


def shown(file):
    return lambda: Chat((file(), "Say what you see."))


PAIRS = {
    "image": [shown(lambda name=name: photo(name, (240, 200))) for name in ("cat", "coffee")],
    "video": [shown(lambda name=name: footage(1.0, name=name)) for name in ("cat", "coffee")],
}


@pytest.mark.parametrize("kind", PAIRS)
def test_log_probabilities_change_with_the_picture(examination, stage, kind):
    one, other = (examination.agreed(stage, make_chat) for make_chat in PAIRS[kind])
    assert one.prompt_ids == other.prompt_ids
    assert np.abs(one.logprobs[0] - other.logprobs[0]).max() > 3 * TOLERANCE


SEQUELS = [
    lambda: turns(photo("cat", (160, 120)), "And here?"),
    lambda: turns(photo("astronaut", (120, 160)), "Who is that?"),
    lambda: turns(photo("astronaut", (120, 160)), "Who is there?"),
]


def test_they_hold_after_a_prefix_hit(examination, stage, subject, engine):
    """Past the first image, and then past both. The transformers engine reuses only embeddings."""
    _, *answers = (examination.agreed(stage, make_chat) for make_chat in SEQUELS)
    prompt = examination.case(SEQUELS[1])[1].prompt
    if prompt.cross_attention_positions:  # its embeddings are reused all together, or not at all
        assert answers[0].cached_tokens == 0
        assert answers[1].cached_tokens > prompt.num_embeddings + prompt.media[-1].spans[-1].start
        return
    first, *_, last = prompt.media
    for answer, medium in zip(answers, (first, last), strict=True):
        if engine == "sglang" and subject.prefix_cache:
            end = medium.spans[-1].start + medium.spans[-1].length
            assert answer.cached_tokens >= end - (end % subject.chunk if subject.recurrent else 0)
        else:
            assert answer.cached_tokens == 0


def unseen():
    return Chat(("Something new: ", photo("motorcycle", (330, 270)), "What is it?"))


def test_the_engine_ran_as_it_was_told_and_raised_no_alarm(examination, stage, subject, engine):
    examination.agreed(stage, unseen)
    assert (
        sum(each.num_embeddings for each in examination.case(unseen)[1].prompt.media)
        > subject.chunk
    )
    log = stage.thinker.log()
    assert "incorrect model outputs" not in log
    if engine == "sglang":
        longest = max(map(int, re.findall(r"#new-token: (\d+)", log)))
        assert longest == subject.chunk if engine in subject.chunked else longest > subject.chunk
