"""Turns, interruptions, tools and long calls, with a thinker that says what the test wants."""

import base64
import contextlib
import json
from itertools import pairwise

import numpy as np
import pytest

from omnipipe.preprocessor.api.realtime import audio
from testbed import samples
from testbed.caller import MANUAL, Caller, b64, message
from testbed.samples.speech import silence, spoken
from testbed.stack import eventually
from tests.preprocessor.api.realtime.scripts import CONTEXT, WEATHER, Script, calling
from tests.preprocessor.scripted import Scripted

pytestmark = pytest.mark.slow

STORY = "Once upon a time there was a lighthouse on a rock far out at sea"


def kinds(events):
    return [event["type"] for event in events]


def head_starts(tier):
    metrics = tier.metrics()
    return np.array(
        [metrics("omnipipe_call_head_starts_total", result=r) for r in ("used", "dropped")]
    )


def test_a_spoken_turn_has_the_events_of_openais_protocol_in_their_order(limited, script):
    with calling(limited) as caller:
        caller.stream(silence(1))
        caller.say()
        answer = caller.answer()
    assert [kind.rpartition("_buffer.")[2] for kind in kinds(answer.events)] == [
        *("speech_started", "speech_stopped", "committed"),
        *("conversation.item.added", "conversation.item.done"),
        *("response.created", "response.output_item.added", "conversation.item.added"),
        *("response.content_part.added", "response.output_audio_transcript.delta"),
        *("response.output_audio.delta", "response.output_audio.done"),
        *("response.output_audio_transcript.done", "response.content_part.done"),
        *("response.output_item.done", "conversation.item.done", "response.done"),
    ]
    started, stopped, committed = answer.events[:3]
    assert started["item_id"] == stopped["item_id"] == committed["item_id"]
    assert started["audio_start_ms"] == pytest.approx(1000 - 300, abs=100)
    assert 0 < stopped["audio_end_ms"] - (1000 + len(spoken("hello")) / 48) < 300
    assert (answer.status, answer.text, len(answer.audio)) == ("completed", "Fine, thanks.", 24000)


def test_noise_and_a_tone_are_no_turn_but_can_be_committed(limited, script):
    sounds = np.concatenate(
        [samples.noise_samples(1, rate=24000), samples.tone_samples(1, rate=24000)]
    )
    pcm = (sounds * 2**15).astype("<i2").tobytes()
    with calling(limited) as caller:
        caller.stream(pcm)
        caller.send("input_audio_buffer.commit")
        (committed,) = caller.until("input_audio_buffer.committed")
        assert caller.retrieve(committed["item_id"])["content"][0]["audio"] == b64(pcm)


def test_the_answer_begins_unseen_in_the_closing_silence(limited, script):
    with calling(limited) as caller:
        before = head_starts(limited)
        caller.stream(spoken("stop") + silence(0.35))
        eventually(lambda: script.offers)
        caller.update()
        assert kinds(caller.events[1:]) == ["input_audio_buffer.speech_started", "session.updated"]
        caller.stream(silence(0.5))
        assert caller.answer().status == "completed"
        assert len(script.offers) == 1
        assert (head_starts(limited) - before)[0] == 1


@pytest.mark.parametrize("change", ["speech", "frame", "instructions"])
def test_a_head_start_that_is_out_of_date_is_never_shown(limited, script, change):
    script.says("Too early.", seconds=0.1)
    with calling(limited) as caller:
        before = head_starts(limited)
        caller.stream(spoken("stop") + silence(0.35))
        eventually(lambda: script.offers)
        script.says("In time.", seconds=0.1)
        if change == "speech":
            caller.stream(spoken("thanks"))
        elif change == "frame":
            caller.show(samples.photo("cat", (64, 64)))
        else:
            caller.update(instructions="Be brief.")
        caller.stream(silence(0.8))
        assert caller.answer().text == "In time."
        assert kinds(caller.events).count("input_audio_buffer.committed") == 1
        assert script.offers[-1].prompt.length > script.offers[0].prompt.length
        assert (head_starts(limited) - before >= 1).all()


def test_the_model_remembers_only_what_was_heard(limited, script):
    script.says(STORY, seconds=4)
    with calling(limited) as caller:
        item = caller.respond().response["output"][0]["id"]
        caller.send("conversation.item.truncate", item_id=item, content_index=0, audio_end_ms=2400)
        caller.until("conversation.item.truncated")
        caller.write("Go on.")
        caller.respond()
    assert "Once upon a time there was a<|im_end|>" in script.prompt()


def test_speech_stops_the_answer_and_its_unspoken_text_is_forgotten(limited, script):
    script.says(STORY, seconds=1.2, hangs=True)
    with calling(limited) as caller:
        caller.send("response.create")
        caller.until("response.output_audio.delta")
        script.says("Yes?", seconds=0.1)
        caller.say("stop")
        cancelled = caller.answer().response
        script.go_on.set()
        assert cancelled["status_details"] == {"type": "cancelled", "reason": "turn_detected"}
        assert cancelled["output"][0]["status"] == "incomplete"
        assert caller.answer().text == "Yes?"
    assert "Once upon a time<|im_end|>" in script.prompt()


@pytest.mark.parametrize("has_tokens", [False, True])
def test_a_cancelled_response_has_details_if_it_had_a_token(limited, script, has_tokens):
    if has_tokens:
        script.says(STORY, hangs=True)
    else:
        script.prefills_for_ever()
    with calling(limited, return_details=True) as caller:
        caller.send("response.create")
        eventually(lambda: script.offers)
        if has_tokens:
            caller.until("response.output_audio_transcript.delta")
        caller.send("response.cancel")
        response = caller.answer().response
    assert (response["status"], "details" in response) == ("cancelled", has_tokens)


def test_a_turn_that_may_not_interrupt_is_answered_afterwards(limited, script):
    script.says(STORY, seconds=0.1, hangs=True)
    patient = {"turn_detection": {"type": "server_vad", "interrupt_response": False}}
    with calling(limited, audio={"input": patient}) as caller:
        caller.send("response.create")
        caller.until("response.output_audio.delta")
        caller.say("stop")
        caller.until("input_audio_buffer.committed")
        script.go_on.set()
        assert [caller.answer().status for _ in range(2)] == ["completed"] * 2
    assert STORY in script.prompt() and script.offers[-1].prompt.media


@pytest.mark.parametrize(
    ("edit", "fields"), [("delete", {}), ("truncate", {"content_index": 0, "audio_end_ms": 0})]
)
def test_a_waiting_turn_does_not_see_what_was_cut_from_the_answer_before_it(
    limited, script, edit, fields
):
    script.says(STORY, seconds=2, hangs=True)
    patient = {"turn_detection": {"type": "server_vad", "interrupt_response": False}}
    with calling(limited, audio={"input": patient}) as caller:
        caller.send("response.create")
        item = caller.until("response.output_audio.delta")[-1]["item_id"]
        caller.say("stop")
        caller.until("input_audio_buffer.committed")
        caller.send(f"conversation.item.{edit}", item_id=item, **fields)
        assert caller.answer().status == "cancelled"
        script.go_on.set()
        assert caller.answer().status == "completed"
    assert "Once" not in script.prompt() and script.offers[-1].prompt.media


def test_a_silent_caller_is_prompted_once_the_answer_has_been_played(limited, script):
    script.says("Hello?", seconds=2)
    detection = {"type": "server_vad", "idle_timeout_ms": 1500}
    with calling(limited, audio={"input": {"turn_detection": detection}}) as caller:
        caller.respond()
        caller.stream(silence(4))
        (timeout,) = caller.until("input_audio_buffer.timeout_triggered")
        assert timeout["audio_end_ms"] == pytest.approx(2000 + 1500, abs=50)
        assert caller.answer().text == "Hello?"


def test_calls_follow_the_spoken_words_and_their_results_follow_them(limited, script):
    calls = [{"name": "weather", "arguments": {"city": city}} for city in ("Oslo", "Rome")]
    written = "".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in calls)
    script.says(f"Let me see.{written}", seconds=0.2)
    with calling(limited, tools=[WEATHER]) as caller:
        caller.write("Oslo or Rome?")
        answer = caller.respond()
        _, oslo, rome = answer.response["output"]
        assert (answer.text, json.loads(rome["arguments"])) == ("Let me see.", {"city": "Rome"})
        about_oslo = [
            e
            for e in answer.events
            if oslo["id"] in (e.get("item_id"), e.get("item", {}).get("id"))
        ]
        assert kinds(about_oslo) == [
            *("response.output_item.added", "conversation.item.added"),
            *("response.function_call_arguments.delta", "response.function_call_arguments.done"),
            *("response.output_item.done", "conversation.item.done"),
        ]
        caller.show(samples.photo("cat", (64, 64)))
        for call, output in ((rome, "Warm."), (oslo, "Cold.")):
            caller.add(
                {"type": "function_call_output", "call_id": call["call_id"], "output": output}
            )
        caller.respond()
    order = [script.prompt().index(text) for text in ('"Rome"}', "Cold.", "Warm.", "<|image_pad|>")]
    assert order == sorted(order)


def test_a_call_that_is_cut_off_is_not_given_to_the_client(limited, script):
    script.says('<tool_call>\n{"name": "weather", "arguments": {"city": "Os')
    with calling(limited, tools=[WEATHER], output_modalities=["text"]) as caller:
        answer = caller.respond()
    assert (answer.status, answer.response["output"]) == ("incomplete", [])


def test_a_lost_thinker_fails_one_response_and_the_next_has_the_whole_history(limited, script):
    with calling(limited) as caller:
        caller.say("hello")
        caller.answer()
        script.says(STORY, seconds=0.4, ends=False)
        caller.write("Tell me a story.")
        lost = caller.respond()
        assert lost.response["status_details"]["error"]["code"] == "thinker_failed"
        script.says("Sorry.", seconds=0.1)
        assert caller.respond().status == "completed"
    assert all(text in script.prompt() for text in ("<|audio_pad|>", "Fine, thanks.", "a story."))


def test_a_response_outside_the_conversation_has_its_own_input_and_leaves_no_trace(limited, script):
    with calling(limited, output_modalities=["text"]) as caller:
        caller.write("First.", id="first")
        caller.write("Second.")
        own = [
            {"type": "item_reference", "id": "first"},
            message({"type": "input_text", "text": "Aside."}),
        ]
        aside = caller.respond(conversation="none", input=own, metadata={"for": "logs"})
        assert (
            aside.events[0]["response"]["metadata"] == aside.response["metadata"] == {"for": "logs"}
        )
        assert "conversation.item.added" not in kinds(aside.events)
        caller.respond()
    assert [word in script.prompt(0) for word in ("First", "Second", "Aside")] == [
        True,
        False,
        True,
    ]
    assert "Aside" not in script.prompt() and "Fine" not in script.prompt()


def test_a_response_outside_the_conversation_drops_nothing_to_make_room_for_itself(limited, script):
    with calling(limited, output_modalities=["text"]) as caller:
        for text in ("First.", "Second.", "Third."):
            caller.write(text + "a" * 300)
        assert caller.respond(conversation="none", instructions="b" * 1100).status == "completed"
        caller.respond()
    assert "First." not in script.prompt(0) and "First." in script.prompt(1)


def test_items_go_where_the_client_puts_them(limited, script):
    with calling(limited) as caller:
        for text, after in (("c", None), ("a", "root"), ("x", "c"), ("b", "a")):
            caller.add(
                message({"type": "input_text", "text": f"({text})"}, id=text),
                previous_item_id=after,
            )
        caller.send("conversation.item.delete", item_id="x")
        caller.respond()
    assert [word[0] for word in script.prompt().split("(")[1:]] == ["a", "b", "c"]


@pytest.mark.parametrize("encoding", ["audio/pcmu", "audio/pcma"])
def test_a_telephone_is_heard_and_answered_in_g711(limited, script, encoding):
    form = {"format": {"type": encoding}}
    with calling(limited, audio={"input": form, "output": form}) as caller:
        caller.stream(
            audio.encoded(spoken("hello", 8000) + silence(0.8, 8000), encoding), False, 160
        )
        answer = caller.answer()
        kept = caller.retrieve(answer.events[0]["item_id"])["content"][0]["audio"]
    assert len(base64.b64decode(kept)) == 8 * answer.events[1]["audio_end_ms"]
    samples = np.frombuffer(audio.decoded(b64(answer.audio), encoding), "<i2")
    assert len(samples) == 4000
    assert np.abs(np.fft.rfft(samples)).argmax() * 2 == 440


def test_a_long_call_drops_its_past_in_rare_large_steps(limited, script, scratch):
    picture, turns = samples.photo("cat", (128, 128)), 60
    with calling(limited, audio=MANUAL, instructions="Stay.", max_output_tokens=64) as caller:
        caller.write("The first words.", id="first")
        for turn in range(turns):
            caller.show(picture + bytes([turn]))
            caller.add(message({"type": "input_audio", "audio": b64(spoken("stop", take=turn))}))
            assert caller.respond().status == "completed"
        files = list(scratch.rglob("sess_*/*"))
        assert len(files) == len(script.offers[-1].prompt.media)
        caller.send("conversation.item.delete", item_id="first")
        caller.until("conversation.item.deleted")
    prompts = [offer.prompt for offer in script.offers]
    steps = [(a, b) for a, b in pairwise(prompts) if b.token_ids[: a.length] != a.token_ids]
    assert 2 <= len(steps) <= turns // 8
    assert all(after.length < 0.7 * before.length for before, after in steps)
    assert CONTEXT / 2 < max(prompt.length for prompt in prompts) < CONTEXT - 64
    assert len({medium.shape for p in prompts for medium in p.media if medium.kind == "image"}) == 1
    assert "Stay." in script.prompt() and "first words" not in script.prompt()
    eventually(lambda: not list(scratch.rglob("sess_*")))
    assert limited.metrics()("omnipipe_queue_bytes") == 0


def test_a_call_stays_with_one_thinker_whatever_its_first_medium(start):
    with contextlib.ExitStack() as stack:
        thinkers = [stack.enter_context(contextlib.closing(Scripted())) for _ in range(3)]
        scripts = [Script(thinker) for thinker in thinkers]
        for script in scripts:
            script.says("Yes.")
        others = [f"--thinkers={thinker.address}" for thinker in thinkers[1:]]
        tier = stack.enter_context(start(*others, "--workers=1", thinkers=thinkers[0].address))
        caller = stack.enter_context(Caller(tier.url, output_modalities=["text"]))
        for turn in range(12):
            audio = message({"type": "input_audio", "audio": b64(spoken("stop", take=turn))})
            caller.add(audio, previous_item_id="root")
            assert caller.respond().status == "completed"
    assert sorted(len(script.offers) for script in scripts) == [0, 0, 12]
