"""The parity half of `make gpu-check` tells a right answer from a wrong one."""

import pytest

from testbed.references.chats import TOLERANCE
from testbed.stack import Tier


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
