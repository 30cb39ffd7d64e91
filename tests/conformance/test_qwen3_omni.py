"""What is particular to Qwen3-Omni's oracle and chats."""

import numpy as np
import pytest
import torch

from testbed import samples, tiny
from testbed.planning import planner, positions_of
from testbed.references.chats import TOLERANCE
from testbed.references.subjects.qwen3_omni import SUBJECTS, Oracle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def oracle():
    return Oracle(tiny.checkpoint("qwen3_omni"))


def case(name):
    chat = SUBJECTS[0].all_chats[name]()
    return chat, chat.plan(planner("qwen3_omni"))


def test_the_frames_are_those_that_the_reference_takes(oracle):
    chat, plan = case("fractional positions")
    (ours,), (shown,) = chat.pixels(plan), oracle.show(chat, plan)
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
def test_wrong_positions_would_be_noticed(oracle, name, distort):
    chat, plan = case(name)
    assert "fractional" not in name or (positions_of(plan.prompt) % 1).any()
    logprobs, token_ids = oracle.read(chat, plan).logprobs, list(range(6))
    assert np.abs(logprobs(token_ids, distort=distort) - logprobs(token_ids)).max() > 3 * TOLERANCE
