"""Calls that the tiny Qwen3-Omni answers."""

import base64
import json

import numpy as np
import pytest

from testbed import samples
from testbed.caller import MANUAL, Answer, Caller, b64, checked, message
from testbed.samples.speech import silence, spoken
from testbed.stack import eventually
from tests.preprocessor.api.realtime.scripts import WEATHER
from tests.preprocessor.asking import ROUTE, answered, part

pytestmark = pytest.mark.slow

FRAMES = 4
BRIEF = {"temperature": 0, "max_output_tokens": 5, "audio": {"output": {"max_frames": FRAMES}}}


def heard(caller, answer):
    """The audio of the turn that was answered, as a part of a chat completion."""
    kinds = {event["type"]: event for event in answer.events}
    item = caller.retrieve(kinds["input_audio_buffer.committed"]["item_id"])
    audio = {"data": item["content"][0]["audio"], "format": "pcm16"}
    return {"type": "input_audio", "input_audio": audio}


def test_each_turn_has_the_text_and_the_sound_of_the_same_chat_completion(front):
    picture = samples.photo("cat", (96, 64))
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [part("image", picture)]},
    ]
    chat = {"temperature": 0, "max_tokens": 5, "modalities": ["text", "audio"]}
    chat["audio"] = {"format": "pcm16", "max_frames": FRAMES}
    sounds = set()
    with Caller(front.url, instructions="Be brief.", **BRIEF) as caller:
        caller.show(picture)
        for sentence in ("hello", "weather"):
            caller.say(sentence)
            answer = caller.answer()
            messages.append({"role": "user", "content": [heard(caller, answer)]})
            reply = answered(front.http.post(ROUTE, json=chat | {"messages": messages}))
            audio = reply["choices"][0]["message"]["audio"]
            assert answer.text == audio["transcript"] != ""
            assert answer.audio == base64.b64decode(audio["data"]) != b""
            assert answer.usage["input_tokens"] == reply["usage"]["prompt_tokens"]
            messages.append({"role": "assistant", "content": answer.text})
            sounds.add(answer.audio)
    assert len(sounds) == 2


def test_details_give_each_medium_of_a_response_and_whether_it_was_cached(front):
    def media(answer):
        listed = answer.response["details"]["media"]
        return [(each["place"], each["kind"], each["cached"]) for each in listed]

    with Caller(front.url, return_details=True, **BRIEF) as caller:
        caller.show(samples.photo("cat", (101, 67)), id="old")
        assert media(caller.respond()) == [("old.content[0]", "image", False)]
        caller.show(samples.photo("cat", (103, 67)), id="new")
        answer = caller.respond()
        assert media(answer) == [
            ("old.content[0]", "image", True),
            ("new.content[0]", "image", False),
        ]
        assert "details" not in caller.respond(return_details=False).response
        caller.say("hello")
        after_speech = caller.answer()
    for each in (answer, after_speech):
        details, counted = each.response["details"], each.usage["input_token_details"]
        assert details["prompt_tokens"] == each.usage["input_tokens"]
        assert details["stage_seconds"]["prefill"] > 0
        tokens = sum(medium["tokens"] for medium in details["media"])
        assert tokens == counted["image_tokens"] + counted["audio_tokens"]
    assert media(after_speech)[-1][1] == "audio"


def test_a_response_has_no_details_unless_they_are_asked_for(front):
    with Caller(front.url, **BRIEF) as caller:
        caller.write("Hello.")
        assert "details" not in caller.respond().response
        assert caller.respond(return_details=True).response["details"]["media"] == []


def test_the_openai_client_holds_a_call_with_an_interruption_and_a_tool(front):
    def until(kind):
        events = []
        while not events or events[-1]["type"] != kind:
            events.append(checked(connection.recv().to_dict()))
            assert events[-1]["type"] != "error", events[-1]
        return events

    def say(name):
        connection.input_audio_buffer.append(audio=b64(spoken(name) + silence(0.8)))

    client = front.client.with_options(websocket_base_url=f"ws://{front.address}/v1")
    with client.realtime.connect(model="omni") as connection:
        until("session.created")
        audio = {
            "input": {"turn_detection": {"type": "semantic_vad"}},
            "output": {"voice": "marin"},
        }
        session = {"type": "realtime", "audio": audio, "max_output_tokens": 8, "temperature": 0}
        connection.session.update(session=session)
        say("story")
        speaking = until("response.output_audio.delta")[-1]["item_id"]

        forced = {"tools": [WEATHER], "tool_choice": "required", "max_output_tokens": 200}
        connection.session.update(session={"type": "realtime", **BRIEF, **forced})
        say("weather")
        interrupted = until("response.done")
        assert interrupted[-1]["response"]["status_details"]["reason"] == "turn_detected"
        kinds = [event["type"] for event in interrupted]
        after_speech = kinds[kinds.index("input_audio_buffer.speech_started") :]
        assert "response.output_audio.delta" not in after_speech
        connection.conversation.item.truncate(item_id=speaking, content_index=0, audio_end_ms=40)

        asked = Answer(until("response.done"))
        (call,) = asked.response["output"]
        assert (call["name"], json.loads(call["arguments"])) == ("weather", {"city": "Paris"})
        assert asked.audio == b""
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny."}
        connection.conversation.item.create(item=result)
        connection.response.create(response={"tool_choice": "none", "max_output_tokens": 5})
        assert Answer(until("response.done")).audio


def test_a_transcript_is_that_of_the_transcription_route_and_follows_the_first_sound(front):
    with Caller(front.url, **BRIEF) as caller:
        caller.update(audio={"input": {"transcription": {"model": "whisper-1", "language": "en"}}})
        caller.say("thanks")
        events = caller.until("conversation.item.input_audio_transcription.completed")
        kinds = [event["type"] for event in events]
        first = kinds.index("conversation.item.input_audio_transcription.delta")
        assert "response.output_audio.delta" in kinds[:first]
        content = caller.retrieve(events[-1]["item_id"])["content"][0]
    file = samples.sound(np.frombuffer(base64.b64decode(content["audio"]), "<i2") / 2**15, 24000)
    whole = front.client.audio.transcriptions.create(
        model="omni", file=file, language="en", extra_body={"max_completion_tokens": 12}
    )
    assert content["transcript"] == events[-1]["transcript"]
    assert content["transcript"].startswith(whole.text[:-1]) and whole.text[:-1]


@pytest.mark.parametrize("instructions", ["", "Greet the caller."])
def test_a_greeting_needs_no_turn(front, instructions):
    with Caller(front.url, **BRIEF) as caller:
        assert caller.respond(instructions=instructions).audio


def test_a_turn_neither_probes_nor_decodes_nor_counts_the_history_again(front):
    def work():
        metrics = front.metrics()
        names = ("probe_cache_lookups", "source_bytes", "wire_bytes")
        return [metrics(f"omnipipe_{name}_total") for name in names]

    with Caller(front.url, audio=MANUAL, output_modalities=["text"], max_output_tokens=1) as caller:
        start = work()
        caller.show(samples.photo("rocket", (80, 64)))
        caller.add(message({"type": "input_audio", "audio": b64(spoken("stop", take=7))}))
        first = caller.respond()
        before = work()
        assert all(now > then for now, then in zip(before, start, strict=True))
        caller.write("And now?")
        second = caller.respond()
        assert work() == before
    for kind in ("audio_tokens", "image_tokens"):
        assert (
            0
            < first.usage["input_token_details"][kind]
            == second.usage["input_token_details"][kind]
        )


def test_an_interruption_frees_the_thinker_and_so_does_hanging_up(front, omni_thinker):
    def is_idle():
        return omni_thinker.metrics()("omnipipe_thinker_requests") == 0

    with Caller(front.url, max_output_tokens=4) as caller:
        for ends in (lambda: caller.send("response.cancel"), caller.socket.close):
            caller.send("response.create")
            caller.until("response.created")
            caller.until("response.output_audio.delta")
            assert not is_idle()
            ends()
            eventually(is_idle, 20)


def test_a_picture_that_cannot_be_decoded_fails_one_response_and_no_more(front):
    whole = samples.photo("cat", (96, 64))
    broken = whole[: whole.index(b"\xff\xc4")] + whole[whole.index(b"\xff\xda") :][:14]
    with Caller(front.url, output_modalities=["text"], max_output_tokens=1) as caller:
        caller.show(broken, id="broken")
        error = caller.respond().response["status_details"]["error"]
        assert (error["code"], error["param"]) == ("invalid_media", "broken.content[0]")
        assert caller.respond().usage["output_tokens"] == 1
