"""Qwen3.5's recurrent states and hidden states, over HTTP on each engine."""

import base64
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from omnipipe.thinker.memory.states import STATES_PER_REQUEST
from testbed import tiny
from testbed.references.chats import TOLERANCE, Chat, photo
from testbed.references.subjects.qwen3_5 import REQUESTS, SUBJECTS
from testbed.stack import Stack
from tests.conformance.examination import Examination

pytestmark = pytest.mark.slow

FAMILY = "qwen3_5"
FIRST = (photo("rocket", (260, 260)), "Tell me about it.")


def first_turn():
    return Chat(FIRST)


def second_turn():
    return Chat(FIRST, ("It flies.",), ("How far?",))


def test_the_next_turn_resumes_near_the_end_of_the_last_prompt(examination, stage, subject, engine):
    """The template has dropped that prompt's last tokens, which opened the answer's reasoning."""
    first, second = (examination.agreed(stage, chat) for chat in (first_turn, second_turn))
    shared = len(first.prompt_ids) - 2
    assert second.prompt_ids[:shared] == first.prompt_ids[:shared]
    assert second.prompt_ids[shared] != first.prompt_ids[shared]
    assert second.cached_tokens == (shared - shared % subject.chunk if engine == "sglang" else 0)


CROWD = [partial(Chat, (f"{n} is my number. " * 4,)) for n in range(STATES_PER_REQUEST * REQUESTS)]


def test_answers_hold_past_the_running_requests_and_the_pool_of_states(examination, stage, engine):
    crowd = CROWD if engine == "sglang" else CROWD[:REQUESTS]
    examination.agreed(stage, first_turn)
    for make_chat in crowd:
        examination.case(make_chat)
    with ThreadPoolExecutor(len(crowd)) as pool:
        list(pool.map(partial(examination.agreed, stage), crowd))
    assert examination.agreed(stage, second_turn).cached_tokens == 0
    assert "max_running_requests is capped" not in stage.thinker.log()


def test_hidden_states_are_the_middle_layers(examination, stage):
    """In the dense checkpoint, as in the published ones, the next layer has linear attention."""
    chat, plan, reading, _ = examination.case(first_turn)
    taken, middle = [], examination.oracle.model.model.language_model.layers[1]
    with middle.register_forward_hook(lambda _, inputs, output: taken.append(output[0])):
        reading.logprobs([0])
    reply = stage.client.chat.completions.create(
        model=stage.model,
        messages=chat.messages(),
        max_tokens=1,
        extra_body={"return_outputs": ["hidden_states"]},
    )
    packed, (span,) = reply.choices[0].outputs["hidden_states"], plan.prompt.media[0].spans
    rows = np.frombuffer(base64.b64decode(packed["data"]), "<f4").reshape(packed["shape"])
    np.testing.assert_allclose(rows, taken[0][span.start :][: span.length], atol=TOLERANCE)


@pytest.mark.gpu
@pytest.mark.sglang
@pytest.mark.skipif(not torch.cuda.is_available(), reason="its linear attention needs a CUDA GPU")
@pytest.mark.parametrize("tested", SUBJECTS, ids=lambda subject: subject.checkpoint)
def test_sglangs_own_kernels_agree_and_keep_a_state_inside_a_prompt(tested):
    """Its chunked kernel takes only 16 bits, in which a token can go to another expert."""
    flags = ("--engine=sglang", "--dtype=bfloat16", "--engine-args=--max-total-tokens=8192")
    with Stack(tiny.checkpoint(tested.checkpoint), "--context-length=4096", thinker=flags) as stack:
        examination = Examination(tested)
        for make_chat in (first_turn, second_turn, tested.all_chats["a video"]):
            chat, _, _, logprobs = examination.case(make_chat)
            answer = chat.ask(stack, 12)
            assert np.median(np.abs(answer.logprobs - logprobs(tuple(answer.token_ids)))) < 0.03
            assert answer.cached_tokens == (64 if make_chat is second_turn else 0)
