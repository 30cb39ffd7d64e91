"""Qwen3.5's recurrent states, tool calls and reasoning, over HTTP on each engine."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jsonschema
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
PROPERTIES = {
    "city": {"type": "string", "minLength": 1, "maxLength": 4},
    "days": {"type": "integer", "minimum": 1, "maximum": 9},
    "unit": {"enum": ["1", "true"]},
    "rain": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]
QUESTION = {"role": "user", "content": "Rain?"}
FIRST = (photo("rocket", (260, 260)), "Tell me about it.")


def create(stage, messages=(QUESTION,), max_tokens=200, **fields):
    create = stage.client.chat.completions.create
    return create(
        model=stage.model, messages=messages, max_tokens=max_tokens, temperature=0, **fields
    )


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
    reply = create(stage, chat.messages(), 1, extra_body={"return_outputs": ["hidden_states"]})
    packed, (span,) = reply.choices[0].outputs["hidden_states"], plan.prompt.media[0].spans
    rows = np.frombuffer(base64.b64decode(packed["data"]), "<f4").reshape(packed["shape"])
    np.testing.assert_allclose(rows, taken[0][span.start :][: span.length], atol=TOLERANCE)


def test_a_required_call_fits_its_schema_and_can_be_sent_back(examination, stage):
    (choice,) = create(stage, tools=TOOLS, tool_choice="required").choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "f")
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)

    chunks = create(stage, tools=TOOLS, tool_choice="required", stream=True)
    parts = [each for chunk in chunks for each in chunk.choices[0].delta.tool_calls or ()]
    assert len(parts) > len(PROPERTIES)
    assert "".join(part.function.arguments for part in parts) == call.function.arguments

    said = choice.message.model_dump(exclude_none=True)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Dry."}
    with_ids = {"return_token_ids": True}
    reply = create(stage, [QUESTION, said, result], 1, tools=TOOLS, extra_body=with_ids)
    days = json.loads(call.function.arguments)["days"]
    text = examination.planner.tokenizer.decode(reply.prompt_token_ids)
    assert f"<parameter=days>\n{days}\n</parameter>" in text


def test_an_answer_is_a_call_or_json(examination, stage):
    mark = str(examination.planner.tokenizer.token_to_id("<tool_call>"))
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": PROPERTIES["days"]}}
    asked = partial(create, stage, tools=TOOLS, response_format=form, parallel_tool_calls=False)
    (call,) = asked(logit_bias={mark: 100}).choices[0].message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)
    assert 1 <= json.loads(asked(logit_bias={mark: -100}).choices[0].message.content) <= 9


def test_an_answer_reasons_unless_it_is_told_not_to(examination, stage):
    letter = {str(examination.planner.tokenizer.token_to_id("a")): 100}
    messages = [
        create(stage, max_tokens=3, logit_bias=letter, **fields).choices[0].message
        for fields in ({}, {"reasoning_effort": "none"})
    ]
    found = [(getattr(each, "reasoning_content", None), each.content or None) for each in messages]
    assert found == [("aaa", None), (None, "aaa")]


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
