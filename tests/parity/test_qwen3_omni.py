"""The tiny Qwen3-Omni against transformers: the plan, and then both tiers on both engines."""

from functools import cache

import numpy as np
import pytest
import torch

from tests import samples, tiny
from tests.families.planning import planner, positions_of
from tests.parity import chats
from tests.parity.chats import Chat, File
from tests.parity.qwen3_omni_oracle import Oracle

pytestmark = pytest.mark.slow

TOLERANCE = 1e-3
TOKENS = 6


def photo(name, size=None):
    return File("image", samples.photo(name, size))


def noise(seconds, seed=0):
    return File("audio", samples.noise(seconds, seed))


def film(seconds, sound_seconds=0, size=(160, 96)):
    faces = (samples.clock_face(n / 10, n, size) for n in range(round(seconds * 10)))
    sounds = [(0.0, samples.noise_samples(sound_seconds, 7, 48000))] if sound_seconds else []
    return File("video", samples.video(faces, fps=10, sounds=sounds))


CHATS = {
    "text": lambda: Chat(("What is the time?\n\n",)),
    "an image": lambda: Chat((photo("cat"), "What is this?")),
    "two images and a video across turns": lambda: Chat(
        ("Look: ", photo("coffee", (200, 130)), "What is this?"),
        ("A cup.",),
        (File("video", samples.footage(2.0)), "And these?", photo("rocket", (90, 250))),
    ),
    "0.1 s of audio": lambda: Chat((noise(0.1), "What is this?")),
    "11 s of audio": lambda: Chat((noise(11), "What is this?")),
    "45 s of audio": lambda: Chat((noise(45), "What is this?")),
    "a video with its sound": lambda: Chat((film(3, 3), "What happens?")),
    "a video whose sound outlasts it": lambda: Chat((film(1, 4), "What happens?")),
    "a video wider than its sound is long": lambda: Chat((film(0.5, 0.5), "What happens?")),
    "audio, a video with sound and a silent video": lambda: Chat(
        (noise(2.3), film(2.7, 2.7), "and", film(2.2, size=(96, 160)), "What happens?")
    ),
    "fractional positions": lambda: Chat((film(4.3), "What happens?"), video_fps=1.4),
    "fractional positions with sound": lambda: Chat((film(4.3, 4.3), "Why?"), video_fps=1.4),
    "more pictures than rows of sound": lambda: Chat(
        (File("video", samples.clock_video(0.2, 60, sound=True)), "Why?"), video_fps=60
    ),
}


@cache
def oracle():
    return Oracle(tiny.checkpoint("qwen3_omni"))


@cache
def case(name):
    chat = CHATS[name]()
    plan = chat.plan(planner("qwen3_omni"))
    return chat, plan, oracle().show(chat, plan)


@cache
def expected(name, token_ids):
    chat, _, shown = case(name)
    return oracle().logprobs(oracle().prompt_ids(chat, shown), list(token_ids), shown)


@pytest.fixture(
    scope="module", params=["transformers", pytest.param("sglang", marks=pytest.mark.sglang)]
)
def stack(request):
    with chats.serving(tiny.checkpoint("qwen3_omni"), request.param) as stack:
        yield stack


@pytest.mark.parametrize("name", CHATS)
def test_ids_grids_and_positions_equal_the_references(name):
    chat, plan, shown = case(name)
    ids = oracle().prompt_ids(chat, shown)
    assert plan.prompt.token_ids == ids
    for targets, each in zip(chat.targets(plan), shown, strict=True):
        if each.kind != "audio":
            frames, height, width, _ = targets[each.kind].shape
            grid = [-(-frames // 2), height // 16, width // 16]
            assert each.inputs[f"{each.kind}_grid_thw"].tolist() == [grid]
        if "audio" in targets:
            assert each.inputs["feature_attention_mask"].sum() == targets["audio"].shape[0]
    # The reference adds up in float32, so fractions can differ in their last bit.
    positions = positions_of(plan.prompt)
    np.testing.assert_allclose(positions, oracle().positions(ids, shown), rtol=3e-7)
    assert "fractional" not in name or (positions % 1).any()


def test_pixels_of_photos_and_footage_are_within_35_db_of_the_references():
    for name in ("an image", "two images and a video across turns"):
        chat, plan, shown = case(name)
        for file, targets, each in zip(chat.files, chat.targets(plan), shown, strict=True):
            assert chats.psnr(chats.decoded(file, targets[file.kind]), each.pixels) >= 35


def test_the_frames_are_those_that_the_reference_takes():
    chat, plan, (shown,) = case("fractional positions")
    ours = chats.decoded(chat.files[0], plan.decodings[0].target)
    assert list(map(samples.read_index, ours)) == list(map(samples.read_index, shown.pixels))


@pytest.mark.parametrize(
    ("name", "distort"),
    [
        ("an image", lambda positions: torch.arange(positions.shape[1]).expand(3, -1)),
        ("an image", lambda positions: positions[[0, 2, 1]]),
        ("fractional positions", torch.round),
        ("fractional positions with sound", torch.round),
    ],
)
def test_wrong_positions_would_be_noticed(name, distort):
    _, plan, shown = case(name)
    token_ids = tuple(range(TOKENS))
    wrong = oracle().logprobs(plan.prompt.token_ids, list(token_ids), shown, distort)
    assert np.abs(wrong - expected(name, token_ids)).max() > 3 * TOLERANCE


@pytest.mark.parametrize("name", CHATS)
def test_answers_over_http_have_the_references_log_probabilities(stack, name):
    chat, _, shown = case(name)
    answer = chat.ask(stack, TOKENS)
    assert answer.prompt_ids == oracle().prompt_ids(chat, shown)
    assert len(answer.token_ids) == TOKENS
    reference = expected(name, tuple(answer.token_ids))
    np.testing.assert_allclose(answer.logprobs, reference, atol=TOLERANCE, rtol=0)
    np.testing.assert_allclose(reference[:, 0], reference[:, 1], atol=TOLERANCE, rtol=0)


def test_a_thinker_at_the_models_whole_context_raises_no_false_alarm(stack):
    assert "incorrect model outputs" not in stack.thinker.log()
