"""Gemma 3 on a GPU, where SGLang has other attention back ends than on a CPU."""

import numpy as np
import pytest
import torch

from testbed import tiny
from testbed.references.chats import TOLERANCE
from testbed.references.subject import CHATS
from testbed.references.subjects.gemma3 import SUBJECTS
from testbed.stack import Stack
from tests.conformance.examination import Examination

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.sglang]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="SGLang's GPU attention needs a CUDA GPU")
def test_images_attend_both_ways_after_tritons_attention():
    chat, _, _, logprobs = Examination(SUBJECTS[0]).case(CHATS["images across turns"])
    flags = ("--engine=sglang", "--dtype=float32", "--engine-args=--max-total-tokens=8192")
    with Stack(tiny.checkpoint("gemma3"), "--context-length=4096", thinker=flags) as stack:
        answer = chat.ask(stack, 6)
    expected = logprobs(tuple(answer.token_ids))
    np.testing.assert_allclose(answer.logprobs, expected, atol=10 * TOLERANCE, rtol=0)
