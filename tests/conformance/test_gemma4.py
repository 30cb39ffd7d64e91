"""Gemma 4's other routes, on the servers that its subjects already have; and its GPU kernels."""

import json

import jsonschema
import numpy as np
import openai
import pytest
import torch

from testbed import samples, tiny
from testbed.caller import Caller
from testbed.references.chats import TOLERANCE, Chat, File
from testbed.references.subject import CHATS
from testbed.references.subjects.gemma4 import SUBJECTS
from testbed.stack import Stack
from tests.conformance.examination import Examination

pytestmark = pytest.mark.slow

FAMILY = "gemma4"

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "minLength": 1, "maxLength": 4},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"enum": ["celsius", "kelvin"]},
    },
    "required": ["city", "days", "unit"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}


def chat(stage, messages, **fields):
    given = {"model": stage.model, "temperature": 0, "max_tokens": 4} | fields
    return stage.client.chat.completions.create(messages=messages, **given)


def test_a_transcript_is_the_answer_about_each_segment_of_a_recording(examination, stage):
    def transcribed(seconds):
        return stage.client.audio.transcriptions.create(
            model=stage.model,
            file=("sound.wav", samples.noise(seconds)),
            language="de",
            response_format="verbose_json",
            extra_body={"max_completion_tokens": 6},
        )

    if "audio" not in examination.planner.kinds:
        with pytest.raises(openai.BadRequestError, match="does not take audio"):
            transcribed(2)
        return
    instruction = examination.planner.capabilities.transcribing["de"]
    same = examination.agreed(stage, lambda: Chat((File("audio", samples.noise(2)), instruction)))
    assert transcribed(2).segments[0].tokens == same.token_ids
    first, second = transcribed(33).segments
    assert (first.start, first.end, second.end) == (0, second.start, 33)


def test_a_live_call_is_answered_in_text_as_the_same_chat_is(examination, stage):
    with Caller(
        str(stage.client.base_url).removesuffix("/v1/"), temperature=0, max_output_tokens=4
    ) as caller:
        if "audio" in examination.planner.kinds:
            caller.say("hello")
            answer = caller.answer()
            events = {event["type"]: event for event in answer.events}
            item = caller.retrieve(events["input_audio_buffer.committed"]["item_id"])
            audio = {"data": item["content"][0]["audio"], "format": "pcm16"}
            content = [{"type": "input_audio", "input_audio": audio}]
        else:
            caller.write(content := "Hello.")
            answer = caller.respond()
    reply = chat(stage, [{"role": "user", "content": content}])
    assert answer.text == reply.choices[0].message.content != ""
    assert answer.usage["input_tokens"] == reply.usage.prompt_tokens
    assert not answer.audio


def test_a_forced_call_fits_its_tool_and_the_model_reasons_about_its_result(examination, stage):
    messages = [{"role": "user", "content": "Weather?"}]
    forced = {"tools": [TOOL], "tool_choice": "required", "max_tokens": 80}
    (choice,) = chat(stage, messages, **forced).choices
    (call,) = choice.message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    chunks = chat(stage, messages, **forced, stream=True)
    parts = [
        c.function.arguments for each in chunks for c in each.choices[0].delta.tool_calls or ()
    ]
    assert len(parts) > 5
    assert "".join(parts) == call.function.arguments

    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain."}]
    reply = chat(stage, messages, tools=[TOOL], reasoning_effort="low")
    assert reply.choices[0].message.reasoning_content
    assert reply.usage.completion_tokens_details.reasoning_tokens == 4


@pytest.mark.gpu
@pytest.mark.sglang
@pytest.mark.skipif(not torch.cuda.is_available(), reason="SGLang's fused kernels need a CUDA GPU")
@pytest.mark.parametrize("size", SUBJECTS, ids=lambda each: each.checkpoint)
def test_log_probabilities_are_the_oracles_with_tritons_attention_and_fused_kernels(size):
    asked, _, _, logprobs = Examination(size).case(CHATS["images across turns"])
    flags = ("--engine=sglang", "--dtype=float32", "--engine-args=--max-total-tokens=8192")
    with Stack(tiny.checkpoint(size.checkpoint), "--context-length=4096", thinker=flags) as stack:
        answer = asked.ask(stack, 6)
    expected = logprobs(tuple(answer.token_ids))
    np.testing.assert_allclose(answer.logprobs, expected, atol=10 * TOLERANCE, rtol=0)
