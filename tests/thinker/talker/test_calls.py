"""A live call on SGLang, whose turns come from the prefix cache."""

import base64

import pytest

from testbed import samples, tiny
from testbed.caller import Caller
from testbed.stack import Tier
from tests.preprocessor.api.realtime.test_real_thinker import FRAMES, heard
from tests.preprocessor.asking import ROUTE, answered, part
from tests.thinker.process import TOKEN

pytestmark = [pytest.mark.slow, pytest.mark.sglang]


def test_a_cached_turn_has_the_text_and_the_sound_of_an_uncached_chat_completion(sglang, oracle):
    picture, instructions = samples.photo("cat", (96, 64)), oracle.opening()
    messages = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": [part("image", picture)]},
    ]
    chat = {"temperature": 0, "max_tokens": 5, "modalities": ["text", "audio"]}
    chat["audio"] = {"format": "pcm16", "max_frames": FRAMES}
    session = {"instructions": instructions, "temperature": 0, "max_output_tokens": 5}
    session["audio"] = {"output": {"max_frames": FRAMES}}
    flags = f"--thinkers={sglang.address}", "--context-length=4096"
    token, length, sounds = {"OMNIPIPE_THINKER_TOKEN": TOKEN}, 0, set()
    with (
        Tier("preprocessor", tiny.checkpoint("qwen3_omni"), *flags, env=token) as front,
        Caller(front.url, **session) as caller,
    ):
        caller.show(picture)
        for sentence in ("hello", "weather", "thanks"):
            with sglang.caching_hidden_states():
                caller.say(sentence)
                answer = caller.answer()
            assert answer.usage["input_token_details"]["cached_tokens"] >= length
            messages.append({"role": "user", "content": [heard(caller, answer)]})
            reply = answered(front.http.post(ROUTE, json=chat | {"messages": messages}))
            audio, usage = reply["choices"][0]["message"]["audio"], reply["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] < 20  # up to the picture
            assert answer.text == audio["transcript"] != ""
            assert answer.audio == base64.b64decode(audio["data"]) != b""
            assert (length := answer.usage["input_tokens"]) == usage["prompt_tokens"]
            messages.append({"role": "assistant", "content": answer.text})
            sounds.add(answer.audio)
    assert len(sounds) == 3
