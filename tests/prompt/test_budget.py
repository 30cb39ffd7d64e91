"""A conversation that outgrows its context changes its prefix rarely, and then frees much room."""

import random
from itertools import pairwise

import pytest

from benchmarks.conversation import photo_turns, work_of
from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.prompt.conversation import Turn
from testbed.planning import ask, attach, film, planner

PHOTO, LARGE_PHOTO = ImageProbe(1350, 900), ImageProbe(4032, 3024)
ANSWER = Turn("assistant", ("A cat.",))


def counts(prompt):
    return [medium.num_embeddings for medium in prompt.media]


def prompts(planning, questions, max_tokens=None):
    turns = []
    for parts in questions:
        turns.append(Turn("user", parts))
        yield planning.plan(turns, max_tokens, 2048).prompt
        turns.append(ANSWER)


@pytest.mark.parametrize(
    ("photo", "context", "max_tokens", "most"),
    [(PHOTO, 8192, 64, 60_000), (PHOTO, 8192, None, 60_000), (LARGE_PHOTO, 65536, None, 400_000)],
)
def test_fifty_photos_cost_about_what_they_add(photo, context, max_tokens, most):
    asked = list(photo_turns(photo, context, max_tokens))
    assert work_of(asked).prefilled <= most
    steps = 0
    for before, after in pairwise(asked):
        *earlier, newest = counts(after)
        assert newest >= max(earlier)
        if after.media[:-1] != before.media:
            steps += 1
            assert sum(counts(after)) <= 0.6 * sum(counts(before))
    assert 1 <= steps <= 7


@pytest.mark.parametrize(
    ("family", "context"), [("qwen3_omni", 4096), ("qwen3_vl", 4096), ("smolvlm", 3200)]
)
@pytest.mark.parametrize("seed", range(3))
def test_mixed_media_never_grow_back_and_seldom_change(family, context, seed):
    chance, planning = random.Random(seed), planner(family, context)

    def question(number):
        probes = [PHOTO, ImageProbe(640, 480), film(8), None, None]
        probe = chance.choice(probes) if number else PHOTO
        shown = [attach(probe, digest=bytes([number]))] if probe else []
        return (*shown, "why " * chance.randrange(1, 9))

    asked = list(prompts(planning, map(question, range(30))))
    for before, after in pairwise(asked):
        assert all(new <= old for old, new in zip(counts(before), counts(after), strict=False))
    assert 1 <= work_of(asked).broken_turns <= 6


def test_questions_about_pages_that_fill_the_context_shrink_them_once():
    pages = tuple(attach(PHOTO, digest=bytes([number])) for number in range(40))
    asked = list(prompts(planner("qwen3_omni", 8192), [pages, *[("And then?",)] * 40], 64))
    assert asked[0].length > 8192 - 64 - 200
    assert work_of(asked).broken_turns == 1


def test_a_new_medium_shrinks_alone_if_it_stays_the_largest():
    questions = [(attach(ImageProbe(640, 480)),), (attach(LARGE_PHOTO),), ("And then?",)]
    asked = list(prompts(planner("qwen3_omni", 8192), questions, 64))
    assert counts(asked[-1]) == [300, 6188]
    assert work_of(asked).broken_turns == 0


def test_a_step_leaves_sound_and_given_sizes_as_they_are():
    fixed = (attach(AudioProbe(100)), attach(PHOTO, "high"))
    photos = [(attach(PHOTO, digest=bytes([number])),) for number in range(20)]
    *_, last = prompts(planner("qwen3_omni", 8192), [fixed, *photos])
    assert counts(last)[:2] == [1300, 1176]
    assert counts(last)[2] < counts(last)[-1]


def test_a_long_question_shrinks_its_own_media_no_further_than_needed():
    pages = [attach(PHOTO, digest=bytes([number])) for number in range(40)]
    for words in range(300, 340):
        plan = ask(planner("qwen3_omni", 8192), *pages, "a" * words, max_tokens=64)
        assert plan.prompt.length > 8192 - 64 - 200
