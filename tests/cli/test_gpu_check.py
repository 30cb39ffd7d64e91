"""`make gpu-check` tells a right answer from a wrong one, and measures speech with no download."""

import pytest

from benchmarks.harness.client import Endpoint
from testbed.references.chats import TOLERANCE
from testbed.stack import Stack, Tier


@pytest.mark.slow
def test_an_answer_passes_only_for_the_chat_that_it_was_given_to(tiny_omni, omni_thinker):
    from testbed.references import full_size
    from testbed.references.chats import Chat, photo

    flags = (f"--thinkers={omni_thinker.address}", "--served-name=omni", "--workers=1")
    with Tier("preprocessor", tiny_omni, *flags) as front:
        front.model = "omni"
        answered = full_size.answers(front, ["a square image"])
    ((_, answer),) = answered.values()
    answered["another image"] = Chat(("Who?\n", photo("coffee", (256, 256)))), answer
    right, wrong = full_size.verdicts(tiny_omni, answered, "float32", gpus=0)
    assert right.holds(TOLERANCE)
    assert wrong.same_ids
    assert not wrong.holds(TOLERANCE)


@pytest.mark.slow
def test_a_model_of_random_weights_speaks_to_32_callers(tmp_path):
    from benchmarks import speech
    from testbed import random_weights

    random_weights.write(tmp_path, full_size=False)
    with Stack(tmp_path, thinker=["--speech", "--gpus=0", "--max-requests=32"]) as stack:
        endpoint = Endpoint(f"{stack.url}/v1", stack.model)
        first_audio, real_time, _ = speech.measure(endpoint, callers=32, rounds=1, frames=4)
    # Each answer is one chunk of 7,125 samples, so its first audio is also its last.
    assert len(first_audio.ours) == 32
    seconds = [ms / 1000 / rtf for ms, rtf in zip(first_audio.ours, real_time.ours, strict=True)]
    assert max(seconds) == pytest.approx(7125 / 24_000)
