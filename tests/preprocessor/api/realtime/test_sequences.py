"""Any sequence of client events gets a well-formed sequence of server events."""

import json
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from testbed import samples
from testbed.caller import b64, frame, message
from testbed.samples.speech import silence, spoken
from testbed.stack import eventually
from tests.preprocessor.api.realtime.scripts import WEATHER, calling

pytestmark = pytest.mark.slow

LATEST = "the latest item"
ids = st.sampled_from(["a", "b", "root", LATEST, LATEST])
junk = st.sampled_from([None, -1, 1e30, "", "x", [], [[]], {}, {"type": "x"}, True])


def event(kind, optional=None, **fields):
    return st.fixed_dictionaries({"type": st.just(kind), **fields}, optional=optional)


def one_of(*values):
    return st.sampled_from(values)


sounds = one_of("speech", "speech", "pause", "silence", "odd")
items = one_of(
    message({"type": "input_text", "text": "Hi."}),
    message({"type": "input_text", "text": "long " * 200}),
    message({"type": "input_text", "text": "A rule."}, role="system"),
    message({"type": "output_audio", "transcript": "Said."}, role="assistant"),
    message({"type": "input_audio", "audio": b64(silence(0.2))}),
    message(),
    frame(samples.encoded(samples.quartered(), "JPEG")),
    {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "Rain."},
)
named_items = st.builds(lambda item, name: item | {"id": name}, items, st.none() | ids)
detections = one_of(
    None,
    {"type": "server_vad"},
    {"type": "server_vad", "interrupt_response": False, "silence_duration_ms": 0},
    {"type": "server_vad", "create_response": False, "prefix_padding_ms": 0},
    {"type": "semantic_vad", "eagerness": "high"},
)
hearing = {
    "turn_detection": detections,
    "transcription": one_of(None, {}),
    "format": one_of({"type": "audio/pcm"}, {"type": "audio/pcmu"}),
}
options = {
    "output_modalities": one_of(["text"], ["audio"]),
    "tools": one_of([], [WEATHER]),
    "truncation": one_of("auto", "disabled", {"type": "retention_ratio", "retention_ratio": 0}),
    "audio": st.fixed_dictionaries({"input": st.fixed_dictionaries({}, optional=hearing)}),
}
of_responses = {"conversation": one_of("auto", "none"), "input": st.lists(items, max_size=2)}
valid = st.one_of(
    *[event("input_audio_buffer.append", audio=sounds)] * 2,
    event("input_audio_buffer.append", audio=one_of("speech", "silence")),
    event("input_audio_buffer.commit"),
    event("input_audio_buffer.clear"),
    event("session.update", session=st.fixed_dictionaries({}, optional=options)),
    event("conversation.item.create", {"previous_item_id": ids}, item=named_items),
    event("conversation.item.delete", item_id=ids),
    event("conversation.item.retrieve", item_id=ids),
    event(
        "conversation.item.truncate",
        item_id=ids,
        content_index=st.just(0),
        audio_end_ms=one_of(0, 150, 10**6),
    ),
    event("response.create", response=st.fixed_dictionaries({}, optional=options | of_responses)),
    event("response.create"),
    event("response.cancel"),
)


@st.composite
def damaged(draw):
    """A valid event with junk in one place."""
    root = holder = json.loads(json.dumps(draw(valid)))
    while True:
        key = draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
        if not (holder[key] and isinstance(holder[key], dict | list) and draw(st.booleans())):
            holder[key] = draw(junk)
            return root
        holder = holder[key]


def check(events):
    assert max(Counter(each["event_id"] for each in events).values()) == 1
    open_responses, open_items, known = {}, set(), {None}
    for each in events:
        kind, response = each["type"], each.get("response", {})
        if kind == "error":
            assert each["error"]["type"] != "server_error" and each["error"]["message"]
        elif kind == "response.created":
            assert not response["conversation_id"] or not any(open_responses.values())
            open_responses[response["id"]] = response["conversation_id"]
        elif kind == "response.done":
            del open_responses[response["id"]]
            assert not open_items & {item["id"] for item in response["output"]}
            assert response["status_details"].get("error", {}).get("type") != "server_error"
        elif kind == "conversation.item.added":
            assert each["previous_item_id"] in known
            known.add(each["item"]["id"])
        elif kind == "conversation.item.deleted":
            known.discard(each["item_id"])
        elif kind.startswith("response."):
            assert each["response_id"] in open_responses
            if kind == "response.output_item.added":
                open_items.add(each["item"]["id"])
            elif kind == "response.output_item.done":
                open_items.remove(each["item"]["id"])
            else:
                assert each["item_id"] in open_items
    assert not open_responses and not open_items


def settle(caller):
    """Reads until the server has taken every event, and every response has ended."""
    while True:
        caller.send("conversation.item.retrieve", item_id="nothing", event_id="barrier")
        while caller.read().get("error", {}).get("event_id") != "barrier":
            pass
        counts = Counter(each["type"] for each in caller.events)
        if counts["response.created"] == counts["response.done"]:
            return
        while caller.read()["type"] != "response.done":
            pass


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(steps=st.lists(valid | valid | damaged() | st.none(), min_size=15, max_size=40))
def test_any_sequence_of_events_keeps_the_protocol_and_leaves_nothing_behind(
    limited, script, steps
):
    """A step of None waits for the responses so far."""
    call = '<tool_call>\n{"name": "weather", "arguments": {}}\n</tool_call>'
    script.says(f"It is a fine day.{call}", seconds=0.1, chunks=3)
    audio = {"speech": spoken("stop")[:36_000], "pause": silence(0.3), "silence": silence(0.8)}
    audio = {
        json.dumps(name): json.dumps(b64(pcm)) for name, pcm in (audio | {"odd": b"abc"}).items()
    }
    with calling(limited) as caller:
        for step in steps:
            if step is None:
                settle(caller)
                continue
            added = [
                e["item"]["id"] for e in caller.events if e["type"] == "conversation.item.added"
            ]
            text = json.dumps(step).replace(LATEST, added[-1] if added else "none")
            for name, content in audio.items():
                text = text.replace(name, content)
            caller.socket.send(text)
        settle(caller)
        check(caller.events)

    def held():
        metrics = limited.metrics()
        names = ("calls_open", "queue_bytes", "requests_in_flight")
        return sum(metrics(f"omnipipe_{name}") for name in names)

    eventually(lambda: held() == 0, period=0.01)
    assert "unexpectedly" not in limited.log() and "Traceback" not in limited.log()
